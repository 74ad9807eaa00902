"""The same work by transformers and peft alone."""

import shutil
import time

import peft
import torch
import transformers


def _load(folder, dtype, **more):
    # By default it would fetch kernels from the hub.
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, use_kernels=False, **more)


def four_bits():
    return transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )


def tuned_model(settings, output):
    """What a user gets on loading a recipe's result, in fp32 on the CPU.

    A model in 4 bits is left in training mode, since some CPUs would repack it otherwise.
    """
    if (output / "model").exists():
        return _load(output / "model", torch.float32)
    shutil.unpack_archive(output / "adapter.zip", output.parent / "adapter")
    more = {"quantization_config": four_bits(), "device_map": "cpu"} if settings.tuning == "qlora" else {}
    base = _load(settings.model, torch.float32, **more)
    return peft.PeftModel.from_pretrained(base, output.parent / "adapter", torch_device="cpu").train(
        bool(more)
    )


@torch.no_grad()
def loss(model, rows):
    """`rows` are token ids, all of one length."""
    ids = torch.tensor(rows)
    return model(input_ids=ids, labels=ids).loss.item()


def train_lora(settings, batches, device):
    """Each step's loss, and the time at its end. It is the loop of the Trainer with `bf16=True`."""
    torch.backends.cuda.enable_cudnn_sdp(True)  # torch's default, which a recipe has changed
    rank, alpha = settings.lora_rank, settings.lora_alpha
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=alpha, target_modules="all-linear")
    model = peft.get_peft_model(_load(settings.model, torch.bfloat16), lora).to(device).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, settings.learning_rate, weight_decay=0, fused=True)
    losses, times = [], []
    for rows in batches:
        ids = torch.tensor(rows, device=device)
        with torch.autocast(device, torch.bfloat16):
            found = model(input_ids=ids, labels=ids, use_cache=False).loss
        found.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(found.item())  # which waits for the GPU
        times.append(time.monotonic())
    return losses, times
