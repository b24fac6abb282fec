"""Accuracy and time of the plans for slices: `python federation.py DATA [PART]...`."""

import numpy as np

from measuring import run_parts, simulate, table
from neurofed.datasets.cases import labels_of
from neurofed.tasks.slices.folders import class_names, find_labelled
from running_peers import stock_rounds

TARGET = 0.95


def at_five_sites(data, scratch, *options, plan="slices"):
    return simulate(scratch, f"--plan={plan}", "--data", data / "slices", "--sites=5", *options)


def private(data, scratch):
    def row(seed):
        options = ["--plan=slices-private", "--data", data / "slices", f"--seed={seed}"]
        results = simulate(scratch, *options)[0]
        return seed, results["test_as_given"]["macro_f1"], results["test"]["accuracy"]

    table(
        "`slices-private` at 3 sites, epsilon 3 and delta 1e-5.",
        ["Seed", "Macro-F1 as given", "Accuracy without near-copies"],
        map(row, range(3)),
    )


def scores(results):
    return results["test_as_given"]["macro_f1"], results["test"]["accuracy"]


def race(data, scratch):
    def rows():
        for plan in ("slices", "slices-quick"):
            results, seconds, _ = at_five_sites(data, scratch, plan=plan)
            yield f"`{plan}`", *scores(results), round(seconds)
        skewed = at_five_sites(data, scratch, "--split=dirichlet:0.1", "--seed=1")[0]
        yield "`slices`, `dirichlet:0.1`, seed 1", *scores(skewed), ""
        files = find_labelled(data / "slices")[0]
        labels, sites = (
            labels_of(files, class_names(files)),
            [{"train": [], "test": []} for _ in range(5)],
        )
        for turn, index in enumerate(np.random.default_rng(0).permutation(len(files))):
            sites[turn % 5][files[index].split].append([str(files[index].path), labels[index]])
        rounds = stock_rounds("mobilenetv2_100.ra_in1k", sites, scratch / "stock")
        for number, (seconds, confusion) in enumerate(rounds):
            f1 = np.mean(2 * confusion.diagonal() / (confusion.sum(0) + confusion.sum(1)))
            if number:
                yield f"Stock OpenFL, round {number}", f1, "", round(seconds)
            if f1 >= TARGET:
                return rounds.close()

    table(
        f"From the first command to a test macro-F1 of {TARGET}, at 5 sites and with empty caches. "
        "The peer fine-tunes MobileNetV2 at 224 px with FedAvg: Adam at 0.0003, batches of 32, one "
        "epoch a round. Its clock stops when the sites have the model, before they score it.",
        ["System", "Macro-F1 as given", "Accuracy without near-copies", "Seconds"],
        rows(),
    )


if __name__ == "__main__":
    run_parts({"race": race, "private": private})
