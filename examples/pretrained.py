"""Run distilgpt2's real weights through ape, and compare its logits with FP64. Needs transformers.

The model, about 350 MB, comes from the Hugging Face hub, or from a folder named on the command line.
"""

import argparse
import copy
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import ape.torch
from ape.measure.accuracy import relative_error

TEXT = "A matrix product in single precision can be put together from several products in half"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2", help="default: %(default)s")
    name, device = parser.parse_args().model, "cuda" if torch.cuda.is_available() else "cpu"
    try:
        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
    except (OSError, ValueError) as error:
        sys.exit(f"The model {name!r} cannot be loaded: {error}")
    model, tokens = model.to(device, torch.float32), tokenizer(TEXT, return_tensors="pt").input_ids.to(device)
    with torch.inference_mode():
        exact, logits = copy.deepcopy(model).double()(tokens).logits, {"PyTorch": model(tokens).logits}
        for algo in ("fp32f", "tf32"):  # named, since `auto` would not emulate a product this small
            with ape.torch.precision(algo):
                logits[algo] = model(tokens).logits
    errors = {algo: relative_error(x, exact) for algo, x in logits.items()}
    for algo, x in logits.items():
        print(f"{algo:<8} relative error {errors[algo]:.1e}, next token {tokenizer.decode(x[0, -1].argmax())!r}")
    agrees = errors["fp32f"] <= 1.5 * errors["PyTorch"] and torch.equal(logits["fp32f"].argmax(2), exact.argmax(2))
    print("fp32f is as close to FP64 as PyTorch, and predicts the same tokens:", agrees)
    sys.exit(not agrees)


if __name__ == "__main__":
    main()
