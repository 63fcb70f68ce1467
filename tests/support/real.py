"""English text and the real GPT-2."""

import os
from pydoc_data.topics import topics

from .launch import riata


def write_prose(folder, held_out=8):
    """Paragraphs of Python's own reference. Returns the files to train on and to hold out."""
    paragraphs = (
        " ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n")
    )
    lines = [line for line in dict.fromkeys(paragraphs) if 200 < len(line) < 600]
    files = {"train_file": folder / "prose.txt", "eval_file": folder / "held-out.txt"}
    files["train_file"].write_text("\n".join(lines[held_out:]) + "\n", encoding="utf-8")
    files["eval_file"].write_text("\n".join(lines[:held_out]) + "\n", encoding="utf-8")
    return files


def real_gpt2():
    """Its folder: $RIATA_TEST_GPT2, for a host with no network, or else a download."""
    given = os.environ.get("RIATA_TEST_GPT2")
    return given or riata("fetch", "openai-community/gpt2", timeout=900).stdout.splitlines()[-1]
