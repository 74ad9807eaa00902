"""`dayfly completion`. The shell sends its line up to the cursor, and gets whole words back."""

import click
from click import shell_completion

# Click's own scripts split words at `:`, `=` and `,`, which would break `H100:8`, `--set` and lists.
_SCRIPTS = {
    "bash": r"""
_dayfly() {
    local word
    COMPREPLY=()
    while IFS= read -r word; do
        [[ $word == *[/=.] ]] && compopt -o nospace 2>/dev/null
        COMPREPLY+=("$word")
    done < <(_DAYFLY_COMPLETE=line_complete _DAYFLY_LINE="${COMP_LINE:0:COMP_POINT}" _DAYFLY_WORD="$2" \
        command dayfly 2>/dev/null)
}
complete -F _dayfly dayfly
""",
    "zsh": r"""
#compdef dayfly
_dayfly() {
    local -a found
    local line="${words[1,CURRENT-1]} ${compstate[quote]}$PREFIX"
    found=(${(f)"$(_DAYFLY_COMPLETE=line_complete _DAYFLY_LINE="$line" command dayfly 2>/dev/null)"})
    compadd -U -S '' -- ${(M)found:#*[/=.]}
    compadd -U -- ${found:#*[/=.]}
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _dayfly "$@"; else compdef _dayfly dayfly; fi
""",
    "fish": r"""
function __dayfly_complete
    set -l line (commandline --current-process --cut-at-cursor)
    env _DAYFLY_COMPLETE=line_complete "_DAYFLY_LINE=$line" dayfly 2>/dev/null
end
complete --command dayfly --no-files --arguments '(__dayfly_complete)'
""",
}


@click.command()
@click.argument("shell", type=click.Choice(list(_SCRIPTS), case_sensitive=False))
def completion(shell: str) -> None:
    """Print the script that completes dayfly's commands in a shell.

    \b
    bash, zsh:  eval "$(dayfly completion bash)"
    fish:       dayfly completion fish | source
    """
    click.echo(_SCRIPTS[shell].strip())


@shell_completion.add_completion_class
class _Line(shell_completion.ShellComplete):
    name, source_template = "line", ""

    def complete(self) -> str:
        from dayfly.cli import completer

        return "\n".join(completer.candidates(self))
