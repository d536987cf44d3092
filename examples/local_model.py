"""A small local model as a command: prompt on stdin, answer on stdout. See docs/pipelines.md.

Needs `transformers` and `torch`. The argument is a model's name on Hugging Face, or its folder.
"""

import sys

from transformers import pipeline

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
chat = pipeline("text-generation", model=name, dtype="float32")
turns = chat([{"role": "user", "content": sys.stdin.read()}], max_new_tokens=120, do_sample=False)
print(turns[0]["generated_text"][-1]["content"])
