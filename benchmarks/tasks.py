"""The paper's three tasks, on 4,000 held-out samples each.

Usage: python benchmarks/tasks.py [rotmnist] [pretrained] [sinusoids] [needle] [sweeps] [paper]
"""

import json
import tempfile
import time
from contextlib import chdir, contextmanager

import numpy as np
import onnxruntime
import torch
from markdown_table import main, table
from timing import command

import teb_deploy as teb
from teb_deploy.paper.colours import colours_of
from teb_deploy.paper.figures import HELD_OUT_SAMPLES, auroc
from teb_deploy.paper.tasks import get_task
from teb_deploy.registry.api import resolve
from teb_deploy.workflow.stored.priors import load_model

LAST_INPUT = -np.log(2 * np.pi * 0.1) / 2
"""The paper also scores a 21st point of the sinusoids, the last input, which is known exactly."""


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        yield


def through_the_file(name, options=""):
    """The four commands. Returns `train-head`'s cost, and each held-out sample's measures."""
    command(f"pull {name}-prior")
    cost = command(f"train-head {options}")
    command("export")
    command("monitor model.onnx")
    model, parts = teb.load("model.onnx"), []
    for samples in get_task(name).chunks("test", HELD_OUT_SAMPLES):
        fleet = model.streams(len(samples))
        for t in range(model.schema.history):
            step = fleet.step(samples.windows["source"][:, t], samples.windows["target"][:, t])
        fits = [log_likelihood(mean, samples.future) for mean in (step.prediction, step.baseline)]
        right = [] if samples.colour is None else [colours_of(step.prediction) == samples.colour]
        parts.append([*fits, step.kl, samples.switched, *right])
    return cost, [np.concatenate(measure) for measure in zip(*parts, strict=True)]


def log_likelihood(mean, future):
    """The paper's: at variance 0.1, summed over a forecast's values."""
    per_value = -np.square(mean - future) / 0.2 - np.log(2 * np.pi * 0.1) / 2
    return per_value.reshape(len(mean), -1).sum(1, dtype=float)


def rotmnist():
    table("seed", "log-likelihood", "baseline's", "`kl`", "AUROC", "`train-head`, s", "peak MB")
    for seed in range(3):
        with scratch_folder():
            cost, measures = through_the_file("rotmnist", f"--beta 1 --seed {seed}")
        model, baseline, kl, switched = measures
        area = auroc(kl, switched)
        yield (
            seed,
            model.mean(),
            baseline.mean(),
            float(kl.mean()),
            area,
            round(cost.seconds),
            cost.megabytes,
        )


def pretrained():
    table("measure", "value")
    with scratch_folder():
        cost, (model, _, _, switched) = through_the_file("sinusoids")
        yield "sinusoids: log-likelihood", model.mean() + LAST_INPUT
        yield "when switching", model[switched].mean() + LAST_INPUT
        yield "largest gap to dopri5", f"{dopri5_gap(resolve('head')):.1e}"
        yield "CPU s, peak MB", f"{cost.cpu_seconds}, {cost.megabytes}"
    with scratch_folder():
        cost, measures = through_the_file("needle")
        yield "needle: colour accuracy", measures[-1].mean()
        yield "CPU s, peak MB", f"{cost.cpu_seconds}, {cost.megabytes}"


@torch.no_grad()
def dopri5_gap(head):
    """Between the ONNX file's forecast and the same decoder's under dopri5."""
    network = load_model(head)
    decoder, samples = network.head.decoder.copy, next(get_task("sinusoids").chunks("test", 1))
    latents = []
    with decoder.register_forward_pre_hook(lambda _, inputs: latents.extend(inputs)):
        network({role: torch.as_tensor(v) for role, v in samples.windows.items()})
    fleet = teb.load("model.onnx").streams(len(samples))
    for t in range(head.config.schema.history):
        step = fleet.step(samples.windows["source"][:, t], samples.windows["target"][:, t])
    return abs(step.prediction[..., 0] - decoder.by_dopri5(latents[0]).numpy()).max()


def trained(line):
    with scratch_folder():
        cost = command(f"{line} --json")
    return json.loads(cost.output), cost.cpu_seconds


def sinusoids():
    recurrent = "train-prior sinusoids --joint --arch paper --steps 800"
    table("model", "command", "all", "switching", "CPU s")
    for name, line in {
        "TEB": "train-end-to-end sinusoids --steps 2000",
        "deterministic": "train-end-to-end sinusoids --steps 2000 --loss deterministic",
        "joint, dense": "train-prior sinusoids --joint --loss deterministic --steps 2000",
        "LSTM": f"{recurrent} --decoder dense --loss deterministic",
        "latent ODE": f"{recurrent} --loss vib --gamma 50",
    }.items():
        figures, seconds = trained(line)
        fits = (figures[f"log_likelihood{part}"] + LAST_INPUT for part in ("", "_switching"))
        yield name, f"`{line}`", *fits, seconds


def needle():
    table("model", "command", "colour accuracy", "log-likelihood", "CPU s")
    for name, line in {
        "TEB, 5": "train-end-to-end needle --steps 2000",
        "TEB, 20": "train-end-to-end needle-20 --steps 2000",
        "deterministic, 5": "train-end-to-end needle --loss deterministic --steps 2000",
        "joint, 5": "train-prior needle --joint --loss deterministic --steps 2000",
        "CEB, 5": "train-prior needle --joint --steps 2000",
    }.items():
        figures, seconds = trained(line)
        accuracy, fit = f"{figures['colour_accuracy']:.1%}", round(figures["log_likelihood"])
        yield name, f"`{line}`", accuracy, fit, seconds


def sweeps():
    table("sweep", "β", "`kl`", "log-likelihood")
    for name, line in {
        "TEBc": "sweep --prior rotmnist-prior --steps 1000",
        "TEB": "sweep rotmnist --end-to-end --steps 2000",
    }.items():
        figures, seconds = trained(line)
        for point in figures["points"]:
            yield name, f"{point['beta']:g}", point["kl"], point["log_likelihood"]
        crossing = figures["crossing"]
        label = f"{name}, {seconds} CPU s: β*"
        yield label, f"{crossing['beta']:.2g}", crossing["kl"], crossing["log_likelihood"]


def paper():
    """The paper's network through ONNX, and its decoder folded and not, on one thread."""
    with scratch_folder():
        cost = command("train-end-to-end rotmnist --arch paper --steps 20")
        command("export")
        command("monitor model.onnx --steps 10")
        decoder = load_model(resolve("head")).blind.decoder
    latent = torch.randn(1, 128)
    sessions = [session(module.eval(), latent) for module in (decoder, decoder.folded())]
    times, outputs = np.zeros((2, 100)), [None, None]
    for repeat, turn in np.ndindex(100, 2):
        start = time.perf_counter()
        outputs[turn] = sessions[turn].run(None, {"latent": latent.numpy()})[0]
        times[turn, repeat] = time.perf_counter() - start
    plain, folded = 1000 * np.median(times, axis=1)
    table("unfolded, ms", "folded, ms", "ratio", "largest difference", "CPU s for 20 steps")
    yield plain, folded, plain / folded, f"{abs(np.subtract(*outputs)).max():.0e}", cost.cpu_seconds


def session(module, latent):
    program = torch.onnx.export(module, (latent,), input_names=["latent"], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)


if __name__ == "__main__":
    main(rotmnist, pretrained, sinusoids, needle, sweeps, paper)
