#!/usr/bin/env python3
"""Fine-tunes with the Hugging Face Trainer by t5mpi's defaults, and prints one JSON object."""

import argparse
import json
import tempfile
from pathlib import Path

import transformers

LONGEST = 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--rows", type=Path, required=True, help="JSON lines")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=-1, help="instead of one epoch")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(options.model)
    rows = [
        tokenizer(
            row["source_text"], text_target=row["target_text"], truncation=True, max_length=LONGEST
        )
        for row in map(json.loads, options.rows.read_text().splitlines())
    ]
    with tempfile.TemporaryDirectory(dir=options.rows.parent) as output:
        arguments = transformers.Seq2SeqTrainingArguments(
            output,
            num_train_epochs=1,
            max_steps=options.steps,
            per_device_train_batch_size=8,
            learning_rate=1e-4,
            lr_scheduler_type="constant",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=options.device == "cpu",
        )
        trainer = transformers.Seq2SeqTrainer(
            model,
            arguments,
            transformers.DataCollatorForSeq2Seq(tokenizer, model),
            rows,
            processing_class=tokenizer,
        )
        loss = trainer.train().training_loss
        trainer.save_model()
    print(json.dumps({"mean_loss": loss}))


if __name__ == "__main__":
    main()
