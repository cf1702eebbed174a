"""Train a KAN and an MLP with as many parameters on scikit-learn's 8 x 8 handwritten digits."""

import time

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import kan_fast
from kan_fast.backends.selection import select
from kan_fast.comparison.mlp import equal_widths, mlp
from kan_fast.training.least_squares import weight_count

WIDTHS = [64, 32, 10]
EPOCHS, BATCH, LEARNING_RATE = 40, 128, 3e-3


def train(model: nn.Module, x: Tensor, labels: Tensor, epochs: int) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), labels[rows]).backward()
            optimiser.step()


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    pixels = (pixels / 8 - 1).astype("float32")  # 0 to 16 becomes the knots' range, -1 to 1
    parts = train_test_split(pixels, digits, test_size=0.25, stratify=digits, random_state=0)
    x, test_x, labels, test_labels = map(torch.as_tensor, parts)

    backend = select("", x)  # with no name, the one that kan_fast picks for this tensor
    print(f"Back end in use: {backend.NAME} ({backend.describe()})")
    print(f"Digits: {len(x)} images to train on for {EPOCHS} epochs, {len(test_x)} to test on\n")
    print(f"{'model':<20}{'parameters':>12}{'test accuracy':>15}{'training time':>15}")

    mlp_widths = equal_widths(WIDTHS, weight_count(kan_fast.KAN(WIDTHS)))
    for name, build, widths in [("KAN", kan_fast.KAN, WIDTHS), ("MLP", mlp, mlp_widths)]:
        torch.manual_seed(0)
        train(build(widths), x, labels, epochs=1)  # so that neither pays for torch's start-up
        model = build(widths)
        start = time.perf_counter()
        train(model, x, labels, EPOCHS)
        seconds = time.perf_counter() - start
        accuracy = (model(test_x).argmax(1) == test_labels).float().mean()
        label = f"{name} {widths}"
        print(f"{label:<20}{weight_count(model):>12,}{accuracy:>15.1%}{seconds:>13.2f} s")


if __name__ == "__main__":
    main()
