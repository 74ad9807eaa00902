"""The Hugging Face Trainer. With --best it evaluates at each save and ends on the best checkpoint."""

import argparse

import torch
from safetensors.torch import save_file
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("folder", nargs="?")
parser.add_argument("--best", action="store_true")
options = parser.parse_args()

torch.manual_seed(0)
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
model = LlamaForCausalLM(LlamaConfig(vocab_size=50, attention_dropout=0.2, **sizes))
# The two sets share no token, so the held-out loss only rises and the first checkpoint is the best.
rows = [{"input_ids": row, "labels": row} for row in torch.randint(25, (37, 8))]
held_out = [{"input_ids": row, "labels": row} for row in torch.randint(25, 50, (8, 8))]

best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 10, "save_total_limit": 2}
args = TrainingArguments(
    options.folder, max_steps=60, save_steps=10, learning_rate=0.01, **(best if options.best else {})
)
trainer = Trainer(model, args, train_dataset=rows, eval_dataset=held_out)
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))

save_file(model.state_dict(), "final.safetensors")
