"""What a round costs besides training: `python rounds.py DATA [PART]...`."""

from pathlib import Path

from delay import delaying_proxy
from measuring import round_seconds, run_parts, simulate, table
from neurofed.tasks.slices.phantoms import write_slices
from running_peers import flower_round

B3 = "efficientnet_b3.ra2_in1k"
ROUNDS = 12
WITH_IDLE = {"PYTHONPATH": str(Path(__file__).parent)}
IDLE = {"task_runner.template": "idle.Idle", "validate_on_test": False, "augment": False}
WHOLE_B3 = IDLE | {"backbone": B3, "taps": "[last]", "train_from": "all", "image_size": 64}
WHOLE_B3 |= {"pooling": "mean", "head": "dense", "dense_units": "[]", "momentum": 0}
WHOLE_B3 |= {"validation_share": 0}
TINY = {"image_size": 64, "taps": "[blocks.1.0.bn2]", "hidden_units": 8, "local_epochs": 1}


def ours(scratch, settings, sites, rounds, plan="slices-quick", env=None, peaks=None, per_class=15):
    if not (scratch / "data").exists():
        write_slices(scratch / "data", per_class, size=64)
    options = [f"--plan={plan}", "--data=data", f"--sites={sites}", f"--rounds={rounds}"]
    options += [f"--set={key}={value}" for key, value in settings.items()]
    return simulate(scratch, *options, env=WITH_IDLE | (env or {}), peaks=peaks)


def peers(_, scratch):
    def rows():
        def timed(masking, env=None):
            ours(scratch, WHOLE_B3 | {"masking": masking}, 4, ROUNDS, env=env)
            return round_seconds(scratch)

        proxy = delaying_proxy(0.05)
        yield "neurofed, masked, with mTLS and checkpoints", (masked := timed(True)), 1.0
        yield "The same, unmasked", (seconds := timed(False)), seconds / masked
        seconds = flower_round(B3, 4, ROUNDS, scratch)
        yield "Flower, with no masks, TLS or checkpoints", seconds, seconds / masked
        slow = timed(True, {"DELAYING_PROXY": proxy})
        yield "neurofed, masked, 50 ms round trip", slow, 1.0
        seconds = flower_round(B3, 4, ROUNDS, scratch, {"grpc_proxy": proxy, "no_grpc_proxy": ""})
        yield "Flower, 50 ms round trip", seconds, seconds / slow

    method = "The median round with no training: EfficientNet-B3's 43 MB, to and from 4 sites."
    table(method, ["System", "Seconds", "Times ours"], rows())


def tiny(_, scratch):
    def seconds(sites):
        ours(scratch, TINY, sites, 4, per_class=75)
        return round_seconds(scratch)

    method = "The median masked round of a tiny model, trained and validated on 300 phantoms."
    table(method, ["Sites", "Seconds"], ([sites, seconds(sites)] for sites in (3, 20, 200)))


def memory(_, scratch):
    def row(sites):
        peaks, settings = {}, IDLE | {"weights": "{vgg19: random}"}
        results, seconds, _ = ours(
            scratch, settings, sites, 1, "paper-ensemble", peaks=peaks, per_class=6
        )
        return (
            sites,
            round(results["bytes_sent"] / sites / 4e6),
            peaks["aggregator"] / 1e9,
            round(seconds),
        )

    method = "A run of one `paper-ensemble` round, whose sites send every weight and do not train."
    table(
        method,
        ["Sites", "Million values a site", "Aggregator's peak GB", "Seconds"],
        map(row, (3, 9)),
    )


if __name__ == "__main__":
    run_parts({"peers": peers, "tiny": tiny, "memory": memory})
