import argparse
from pathlib import Path

import tiny  # noqa: F401 (only the project's requirements bring it)
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

EPOCHS = 2
parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--lr", type=float, default=0.01)
options = parser.parse_args()

sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
model = LlamaForCausalLM(LlamaConfig(vocab_size=50, **sizes))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(50, (16, 8))]
args = TrainingArguments(options.out, num_train_epochs=EPOCHS, learning_rate=options.lr)
steps = []
model.register_forward_hook(lambda *_: steps.append(1))
trainer = Trainer(model, args, train_dataset=rows)
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))
Path(options.out, "report.txt").write_text(f"{len(steps) // 2} epochs at {options.lr}")
