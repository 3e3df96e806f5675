"""Continue a text with the compiled model, taking the likeliest token each time.

python generate.py "The capital of France is" [TOKENS]
"""

import sys

from tokenizers import Tokenizer

import tfcompile_py

CAPACITY = 512


def main(text: str, count: str = "40") -> None:
    tokenizer, model = Tokenizer.from_file("build/tokenizer.json").compile(), tfcompile_py.load("build")
    ids = tokenizer.encode(text).ids
    print("ids:", *ids, file=sys.stderr)
    (logits,) = model.signatures["prompt"](ids)
    for position in range(len(ids), min(len(ids) + int(count), CAPACITY)):
        token = int(logits.argmax())
        print(tokenizer.decode([token]), end="", flush=True)
        (logits,) = model.signatures["step"](token=token, position=position)
    print()


if __name__ == "__main__":
    main(*sys.argv[1:])
