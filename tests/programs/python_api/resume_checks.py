"""usage: resume_checks.py CHECK. What one rank commits, refuses, and reads with no job."""

import collections
import copy
import hashlib
import json
import os
import pickle
import random
import shutil
import signal
import struct
import zlib
from pathlib import Path

import hvdrun
import numpy
import torch
from checks import network, raises, run_checks, same


class Position:
    def __init__(self, at):
        self.at = at

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class BrittlePosition(Position):
    def load_state_dict(self, state):
        if state["at"] != 0:
            raise KeyError("at")


def values(seed):
    torch.manual_seed(seed)
    return {
        "model": network(seed),
        "position": Position(seed),
        "generator": torch.Generator().manual_seed(seed),
        "plain": {
            "image": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last).bfloat16(),
            "strided": torch.randn(4, 6)[::2].t(),
            "empty": torch.empty(0, 3),
            "array": numpy.arange(seed, seed + 6).reshape(2, 3).T,
            "others": (numpy.float32(seed), collections.Counter("aab"), {seed}, Path("x"), None, torch.int8),
        },
    }


def expect_committed(plain):
    expected = values(1)["plain"]
    for name in ("image", "strided", "empty"):
        same(plain[name], expected[name])
    assert plain["image"].stride() == expected["image"].stride()
    assert (plain["array"] == expected["array"]).all() and plain["others"] == expected["others"]


def write_checkpoint(directory, parts):
    """With the right checksums, whatever the parts are."""
    entries = [{"bytes": len(part), "crc32": zlib.crc32(part)} for part in parts]
    manifest = {"commit": 1, "parts": entries, "version": 1}
    manifest["crc32"] = zlib.crc32(json.dumps(manifest, separators=(",", ":")).encode())
    (directory / "manifest.json").write_text(json.dumps(manifest))
    for name, part in zip(("shared", "rank-0"), parts, strict=False):
        (directory / name).write_bytes(part)


def check_committing():
    with raises(TypeError, "cannot commit f: .*runs no code"):
        hvdrun.resume(f=lambda: 0)
    state = hvdrun.resume(**values(1))
    with raises(AttributeError, "would not be committed"):
        state.best = 1
    with raises(ValueError, "only once"):
        hvdrun.resume(step=0)
    state.commit()


def check_resuming():
    BrittlePosition.__name__ = "Position"
    narrow = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)).double()
    for changes, problem in [
        ({"more": 0}, "more is not in the commit"),
        ({"model": narrow}, r"model.2.weight is \[2, 8\] of torch.float64 here, and \[1, 8\]"),
        ({"model": network().float()}, "model.0.weight is .* of torch.float32 here"),
        ({"position": 0}, "position is a value here, and a Position in the commit"),
        ({"position": BrittlePosition(0)}, "position cannot load its state"),
    ]:
        own = {**values(0), **changes}
        before = own["model"][0].weight.clone()
        with raises(ValueError, problem):
            hvdrun.resume(**own)
        same(own["model"][0].weight, before)
        assert own["generator"].initial_seed() == 0
    state = hvdrun.resume(**(own := values(0)))
    same(own["model"].state_dict(), network(1).state_dict())
    assert (own["position"].at, own["generator"].initial_seed()) == (1, 1)
    expect_committed(state.plain)


def check_loading():
    assert hvdrun.resume(step=5).step == 5
    for directory in ("saved", "format-1"):
        loaded = hvdrun.load_checkpoint(directory)
        assert loaded["position"] == {"at": 1} and loaded["plain"]["others"] == values(1)["plain"]["others"]
    loaded = hvdrun.load_checkpoint("saved")
    same(loaded["model"], network(1).state_dict())
    expect_committed(loaded["plain"])

    Path("saved/hvd-checkpoint-9").mkdir()
    with raises(ValueError, "is damaged"):
        hvdrun.load_checkpoint("saved/hvd-checkpoint-9")
    assert hvdrun.load_checkpoint("saved")["position"] == {"at": 1}

    class Attack:
        def __reduce__(self):
            return os.mkdir, ("attacked",)

    code = pickle.dumps(Attack())
    shared = struct.pack("<8sQQQ32x64s", b"hvd-py-1", 1, 0, len(code), code)
    write_checkpoint(Path("saved/hvd-checkpoint-9"), [shared])
    with raises(pickle.UnpicklingError, "posix.mkdir"):
        hvdrun.load_checkpoint("saved")
    shutil.copytree("saved/hvd-checkpoint-9", "hostile/hvd-checkpoint-1")


def check_changed_bytes():
    """They may change values or raise an error, but must not crash the reader."""
    shared, own = (Path("format-1/hvd-checkpoint-1", name).read_bytes() for name in ("shared", "rank-0"))
    (directory := Path("changed")).mkdir()
    choices, refused = random.Random(0), 0
    rounds = int(os.environ.get("HVD_MUTATIONS", 500))
    for _ in range(rounds):
        changed = bytearray(shared)
        for _ in range(choices.randint(1, 3)):
            changed[choices.randrange(2500)] = choices.choice([0, 1, 255, choices.randrange(256)])
        write_checkpoint(directory, [changed, own])
        try:
            hvdrun.load_checkpoint(directory)
        except Exception:
            refused += 1
    assert 0 < refused < rounds


def check_joined_shards():
    loaded = hvdrun.load_checkpoint("saved")
    tensors = [*loaded["model"].values(), *(own["exp_avg"] for own in loaded["optimizer"]["state"].values())]
    print(hashlib.sha256(b"".join(one.numpy().tobytes() for one in tensors)).hexdigest())


def check_a_state_that_saves_itself():
    import hvdrun.torch as hvd

    class OwnState(hvd.elastic.ObjectState):
        def save(self):
            self.kept = self.step

    hvd.init()
    with raises(ValueError, "cannot hold what OwnState.save"):
        hvd.elastic.run(lambda state: None)(OwnState(step=0))


def check_unusual_objects():
    """It runs twice, the second time with any number of ranks."""
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    rank = int(os.environ["RANK"])
    torch.manual_seed(0)
    observer = torch.ao.quantization.PerChannelMinMaxObserver()
    model = torch.nn.Sequential(torch.nn.LazyLinear(3), checkpoint_wrapper(torch.nn.BatchNorm1d(3)), observer)
    learned = {"alpha": [torch.zeros(2, requires_grad=True)], "count": 0}
    optimizer = torch.optim.SGD([*model.parameters(), *learned["alpha"]], lr=1, momentum=0.5)
    generators = {
        "a": torch.Generator().manual_seed(rank),
        "b": numpy.random.default_rng(rank),
        "c": random.Random(rank),
    }
    state = hvdrun.resume(model=model, optimizer=optimizer, learned=learned, drawn=None, **generators)

    def draw(own):
        return [torch.rand(1, generator=own["a"]).item(), own["b"].random(), own["c"].random()]

    if state.learned["count"]:
        assert state.learned["alpha"][0] is learned["alpha"][0] and learned["alpha"][0].tolist() == [-1, -1]
        assert (
            model[0].weight.shape == (3, 5) and observer.min_val.shape == (4,) and draw(generators) == state.drawn[rank]
        )
        return
    state.commit()
    model(torch.ones(4, 5) * rank)
    learned["alpha"][0].sum().backward()
    optimizer.step()
    learned["count"] = 1
    draw(generators)
    state.drawn = {rank: draw(copy.deepcopy(generators))}
    state.commit()
    learned["count"] = 0
    signal.signal(signal.SIGUSR1, lambda *_: state.commit())
    signal.raise_signal(signal.SIGUSR1)


def check_weights_of_its_own():
    rank = int(os.environ["RANK"])
    model = network(0)
    state = hvdrun.resume(model=model, step=0)
    if state.step == 0:
        state.commit()
        model[2].weight.data[0, 3] += rank
    else:
        same(model[2].weight[0, 3], network(0)[2].weight[0, 3] + rank)
    state.step += 1
    state.commit()


run_checks(globals())
