"""Real training steps of Hugging Face models, built from a config."""

import pytest
import torch
import transformers

import truelap

SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def bert():
    config = transformers.BertConfig(**SIZES, intermediate_size=32)
    return transformers.BertForMaskedLM(config)


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, intermediate_size=32))


def losses(make_model, device):
    torch.manual_seed(0)
    model = make_model().to(device).train()
    optimizer = torch.optim.AdamW(model.parameters())
    seen = []
    for _ in range(3):
        ids = torch.randint(50, (2, 6))
        mask = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]])
        batch = transformers.BatchEncoding({"input_ids": ids, "attention_mask": mask})
        batch = batch.to(model.device)
        loss = model(**batch, labels=batch["input_ids"]).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seen.append(loss.item())
    return seen


@pytest.mark.parametrize(("make_model", "mask_checks"), [(bert, 1), (llama, 2)])
def test_a_training_step(make_model, mask_checks):
    expected = losses(make_model, "cuda" if torch.cuda.is_available() else "cpu")
    with truelap.find_syncs() as found:
        assert losses(make_model, "cuda") == pytest.approx(expected)
    rows = found.to_dict()["syncs"]
    assert {(row["code"].partition("(")[0], row["op"], row["count"]) for row in rows} == {
        ("batch = batch.to", "to", 6),
        # The library asks whether the mask hides anything, to choose an attention kernel.
        ("loss = model", "bool", 3 * mask_checks),
        ("seen.append", "item", 3),
    }
    (in_library,) = (row for row in rows if row["op"] == "bool")
    assert in_library["inside"][0].startswith("transformers/masking_utils.py:")


def test_the_trainer_on_a_loaded_model(tmp_path):
    llama().save_pretrained(tmp_path)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(50, (6, 6))]
    with truelap.find_syncs() as found:
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map="cuda")
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_train_batch_size=2, num_train_epochs=1, save_strategy="no"
        )
        transformers.Trainer(model, arguments, train_dataset=rows).train()
    (uploads,) = (row for row in found.to_dict()["syncs"] if row["op"] == "to")
    assert uploads["code"].startswith("transformers.Trainer(")
    assert uploads["count"] >= 2 * 3
    assert uploads["inside"][0].startswith("accelerate/")
