import sys

import numpy as np
import pytest
from PIL import Image

from benches.demo import picture


@pytest.fixture
def demo(maar, quick_environment):
    def run(*arguments, status=0):
        argv = [sys.executable, "-m", "benches.demo", *arguments]
        return maar.command(*argv, env=quick_environment, status=status, timeout=300)

    return run


def test_the_demo_raises_contrast_and_keeps_size_and_transparency(demo, tmp_path):
    source = np.array(picture.generate(101, 67))
    source[..., 3] = np.arange(101)
    Image.fromarray(source).save(tmp_path / "in.png")

    lines = demo("in.png", "-o", "out.png").stdout.splitlines()

    assert any(line.startswith("  stock Halide") for line in lines)
    assert sum(line.startswith("  Maar") and "matches the CPU" in line for line in lines) == 2
    result = np.array(Image.open(tmp_path / "out.png"))
    np.testing.assert_array_equal(result[..., 3], source[..., 3])
    before, after = (np.abs(np.diff(each[..., 1].astype(int))).mean() for each in (source, result))
    assert after > 1.5 * before
    assert abs(result[..., :3].mean() - source[..., :3].mean()) < 2


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, "png") for mode in ["L", "LA", "P", "RGB", "RGBA"]]
    + [(mode, "jpg") for mode in ["L", "RGB", "CMYK"]],
)
def test_any_mode_reads_as_rgba(mode, suffix, tmp_path):
    Image.new("RGB", (3, 2), (102, 102, 102)).convert(mode).save(tmp_path / f"in.{suffix}")
    channels = picture.to_channels(picture.to_pixels(picture.read(tmp_path / f"in.{suffix}")))
    assert channels.tolist() == [[[102, 102, 102, 255]] * 3] * 2


def test_sixteen_bit_grey_is_scaled_not_clipped(tmp_path):
    Image.fromarray(np.array([[0x1234, 0xFFFF]], np.uint16)).save(tmp_path / "in.png")
    assert np.array(picture.read(tmp_path / "in.png"))[0, :, 0].tolist() == [0x12, 0xFF]


def test_a_photo_is_turned_the_right_way_up(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (3, 2)).save(tmp_path / "in.jpg", exif=exif)
    assert picture.read(tmp_path / "in.jpg").size == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "can't read missing.png: No such file"),
        (["text.png"], "text.png is not a PNG or JPEG"),
        (["cut.png"], "can't read cut.png"),
        (["in.png", "-o", "in.png"], "would replace in.png"),
        (["in.png", "-o", "out.gif"], "must end in .png"),
        (["in.png", "-o", "nowhere/out.png"], "no folder nowhere"),
    ],
)
def test_a_bad_file_is_named(demo, tmp_path, arguments, message):
    picture.generate(64, 64).save(tmp_path / "in.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "in.png").read_bytes()[:200])
    (tmp_path / "text.png").write_text("words")
    assert message in demo(*arguments, status=2).stderr
