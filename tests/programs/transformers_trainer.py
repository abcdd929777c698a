"""A Hugging Face script. Arguments are NAME=VALUE: its own, and others for TrainingArguments.
Rank 0 saves the final weights, and what train() returned, beside the run folder."""

import ast
import os
import sys
import time

import torch
import transformers

import trainhooks.transformers

settings = {key: ast.literal_eval(text) for key, text in (w.split("=") for w in sys.argv[1:])}
own = {
    key: settings.pop(key, None)
    for key in ("stock", "lora", "stream", "patience", "sleep", "seq", "fsdp", "folder", "dir")
}
folder = own["folder"] or os.environ["TRAINHOOKS_DIR"]
torch.set_num_threads(1)
if os.environ["WORLD_SIZE"] != "1":
    os.environ.update(LOCAL_RANK=os.environ["RANK"], MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
    place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    torch.distributed.init_process_group("gloo", os.environ["RENDEZVOUS"], **place)
else:
    del os.environ["RANK"], os.environ["WORLD_SIZE"]


class Steps(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        os.write(1, f"rank {args.process_index} took step {state.global_step}\n".encode())
        time.sleep(own["sleep"] or 0)


class Seq2Seq(trainhooks.transformers.Resumable, transformers.Seq2SeqTrainer):
    pass


transformers.set_seed(0)
sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
model = transformers.GPT2LMHeadModel(
    transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (34, 8)).tolist()]
data = rows[:26]
if own["stream"]:
    import datasets

    data = datasets.Dataset.from_list(data).to_iterable_dataset(2).shuffle(1, buffer_size=5)
if own["lora"]:
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_dropout=0.1, fan_in_fan_out=True))
if own["fsdp"]:  # `fsdp=` in the arguments needs an accelerator
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=32, num_hidden_layers=1, attention_dropout=0.1, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained(f"{folder}.base")
    torch.distributed.barrier()
    sharding = transformers.distributed.DistributedConfig(fsdp_size=2)
    model = transformers.LlamaForCausalLM.from_pretrained(
        f"{folder}.base", distributed_config=sharding
    )
usual = {"num_train_epochs": 3, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
usual |= {"logging_steps": 2, "save_steps": 3, "learning_rate": 0.01, "disable_tqdm": True}
usual |= {"use_cpu": True, "report_to": "none", "ddp_find_unused_parameters": False}
kind = transformers.Seq2SeqTrainingArguments if own["seq"] else transformers.TrainingArguments
kinds = transformers if own["stock"] else trainhooks.transformers
stopping = [transformers.EarlyStoppingCallback(own["patience"])] if own["patience"] else []
trainer = (Seq2Seq if own["seq"] else kinds.Trainer)(
    model=model,
    args=kind(folder, **usual | settings),
    train_dataset=data,
    eval_dataset=rows[26:],
    callbacks=[Steps(), *stopping],
)
trainer.run_options = {"dir": own["dir"]} if own["dir"] else {}
result = trainer.train()
trainer.save_model(f"{folder}.model")
weights = {
    name: each.full_tensor() if own["fsdp"] else each for name, each in model.state_dict().items()
}
if trainer.is_world_process_zero():
    history = [
        (each["step"], each.get("loss"), each.get("eval_loss"))
        for each in trainer.state.log_history
    ]
    ending = [result.global_step, result.training_loss, history]
    torch.save({"weights": weights, "ending": ending}, f"{folder}.result")
