"""Matches API tokens and keys by their format, whatever their variable is called."""

import re

TOKEN = re.compile(
    r"\b(?:A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,999}\.[\w.-]{8,}|AIza[\w-]{30,}"
    r"|(?:gh[pousr]_|github_pat_|glpat-|hf_(?![a-z]+_)|sk-|xox[a-z]-|do[por]_v1_|rp[as]_)[\w-]{16,})"
)
