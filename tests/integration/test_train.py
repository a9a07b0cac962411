"""The example trainer."""

import array
import gzip
import random
import struct

import pytest


def write_idx(path, shape, values):
    data = struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape) + bytes(values)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


@pytest.fixture
def small_data(local):
    """Three classes of 4 x 4 images. The last batch of an epoch has fewer samples than there are ranks."""
    noise = random.Random(1)
    for stem, count, suffix in (("train", 302, ".gz"), ("t10k", 50, "")):
        labels = [noise.randrange(3) for _ in range(count)]
        pixels = [noise.randrange(100) + 150 * (pixel % 3 == label) for label in labels for pixel in range(16)]
        write_idx(local.directory / f"{stem}-images-idx3-ubyte{suffix}", [count, 4, 4], pixels)
        write_idx(local.directory / f"{stem}-labels-idx1-ubyte{suffix}", [count], labels)
    return local.directory


def accuracy(job):
    words = job.exits().lines[-1].split()
    assert words[:2] == ["test", "accuracy"]
    return float(words[2])


def test_fashion_mnist_on_two_hosts(hvdrun, bed, prefix):
    bed.add_nodes(2)
    job = hvdrun("-np", 8, "-H", "node1:4,node2:4", prefix / "examples/train")
    assert accuracy(job) >= 0.85 and job.lines[0] == "training on Fashion-MNIST: 60000 samples, 8 ranks"


def test_generated_data_where_the_package_is_absent(hvdrun, bed, prefix):
    bed.login.sh("mount -t tmpfs none /usr/share/datasets")
    job = hvdrun("-np", 2, prefix / "examples/train", "-e", 1)
    assert accuracy(job) >= 0.85 and "generated data" in job.lines[0]


def test_one_rank_and_four_reach_the_same_weights(local, prefix, small_data):
    def weights(ranks, rate=0.05):
        flags = ["--data", small_data, "-b", 30, "-lr", rate, "-e", 2, "--save", "weights"]
        assert accuracy(local("-np", ranks, prefix / "examples/train", *flags)) == 1
        return array.array("f", (local.directory / "weights").read_bytes())

    def distance(first, second):
        return max(abs(a - b) for a, b in zip(first, second, strict=True))

    alone = weights(1)
    assert distance(alone, weights(4)) < 1e-5
    assert distance(alone, weights(1, rate=0.051)) > 1e-4


@pytest.mark.parametrize("model", ["mlp", "mnistnet"])
def test_uneven_shares_give_one_process_s_update(local, prefix, model):
    def train(ranks, *flags):
        common = [
            "-d",
            "yes",
            "-m",
            model,
            "--batch_size",
            128,
            "--epoch_size=1",
            "--learning_rate",
            0.01,
            "--save",
            "w",
        ]
        job = local("-ws", ranks, prefix / "examples/train", *common, *flags).exits()
        return job.lines, array.array("f", (local.directory / "w").read_bytes())

    _, alone = train(1, "-dbs", "F")
    lines, shared = train(2, "-ft", "--fault_tolerance_chance", 1)
    assert "2048 samples" in lines[0] and sum("is slowed down" in line for line in lines) == 1
    shares = next(list(map(int, line.split(":")[1].split())) for line in lines if line.startswith("shares"))
    assert sum(shares) == 128 and max(abs(a - b) for a, b in zip(alone, shared, strict=True)) < 1e-4


def test_the_convolutional_network_learns_and_is_profiled(local, prefix):
    job = local("-np", 2, "--profile", prefix / "examples/train", "-d", "-m", "mnistnet", "-b", 32)
    assert accuracy(job) >= 0.72 and all(
        name in job.stderr for name in ("read batch", "conv2 backward", "conv1.weight")
    )


def test_bad_data_and_arguments(local, prefix, small_data):
    train = ["-np", 2, prefix / "examples/train"]
    assert "cannot open absent/train-images" in local(*train, "--data", "absent").exits(1).stderr
    assert "greater than 0" in local(*train, "-b", 0).exits(1).stderr
    assert "needs yes/no" in local(*train, "-dbs", "maybe").exits(1).stderr
    assert "square images of 16 x 16" in local(*train, "-m", "mnistnet", "--data", small_data).exits(1).stderr
    images = small_data / "t10k-images-idx3-ubyte"
    images.write_bytes(images.read_bytes()[:-1])
    assert (
        "t10k-images-idx3-ubyte is empty, cut short or damaged" in local(*train, "--data", small_data).exits(1).stderr
    )
