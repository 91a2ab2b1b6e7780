"""Streams an answer from SmolLM2. It needs only the runtime and `tokenizers`.

docs/language_models.md shows how to write the model's folder. Then:

    python chat.py smollm2 "Why is the sky blue?"
"""

import argparse

from tokenizers import Tokenizer

from graphpress import runtime

QUESTION = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
UNFINISHED = "\N{REPLACEMENT CHARACTER}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Streams an answer from SmolLM2.")
    parser.add_argument("model", help="the folder that graphpress wrote")
    parser.add_argument("question")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--threads", type=int, default=0, help="0 takes all CPUs")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_pretrained(arguments.tokenizer)
    if hasattr(tokenizer, "compile"):  # Since tokenizers 1.0.
        tokenizer = tokenizer.compile()
    prompt = tokenizer.encode(QUESTION.format(arguments.question)).ids
    settings = {"temperature": arguments.temperature, "stop": tokenizer.token_to_id("<|im_end|>")}
    tokens, shown = [], ""
    try:
        for token in runtime.load(arguments.model, arguments.threads).generate(prompt, **settings):
            tokens.append(token)
            # A character may take several tokens.
            text = tokenizer.decode(tokens).rstrip(UNFINISHED)
            print(text[len(shown) :], end="", flush=True)
            shown = text
    except ValueError as error:
        parser.exit(1, f"{error}\n")
    print()


if __name__ == "__main__":
    main()
