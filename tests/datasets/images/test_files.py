"""However a picture is stored, it gives the same pixels."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from nnframe import NNFrameError
from nnframe.datasets.images.files import read_photo, readable_photos
from tests.datasets.images.folders import Image

SIDE = 32
RAMP = np.linspace(20, 230, SIDE)
# It is smooth, which suits JPEG, and no turn or mirror image of it is the same.
RGB = np.stack(np.broadcast_arrays(RAMP[:, None], RAMP[None], 90), -1).round().astype(np.uint8)
GREY = (0.7 * RGB[..., 0] + 0.3 * RGB[..., 1]).astype(np.uint8)


def reread(image, name, size=SIDE, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(name, **options)
    return read_photo(Path(name), size).astype(int)


@pytest.mark.parametrize(
    "name, mode, error",
    [
        ("a.png", "RGB", 0),
        ("a.PNG", "RGBA", 0),
        ("a.bmp", "RGB", 0),
        ("a.ppm", "RGB", 0),
        ("a.tif", "CMYK", 0),
        ("a.JPG", "RGB", 3),
        ("a.jpeg", "CMYK", 3),
        ("a.webp", "RGB", 3),
        ("a.gif", "RGB", 4),
    ],
)
def test_formats_and_modes_give_the_same_colours(name, mode, error):
    assert abs(reread(Image.fromarray(RGB).convert(mode), name) - RGB).mean() <= error


def test_the_content_tells_the_format():
    assert (reread(RGB, "misnamed.jpg", format="PNG") == RGB).all()
    assert (reread(RGB, "no suffix", format="BMP") == RGB).all()


@pytest.mark.parametrize(
    "name, values",
    [
        ("8.png", GREY),
        ("16.png", GREY * np.uint16(257)),
        ("16.pgm", GREY * np.uint16(257)),
        ("16.tif", (GREY * np.uint16(257)).astype(">u2")),
        ("32.tif", GREY * np.int32(257)),
        ("float.tif", GREY / np.float32(255)),
    ],
)
def test_grey_of_any_depth_fills_three_channels(name, values):
    assert (reread(values, name) == GREY[..., None]).all()


def test_a_dark_image_of_16_bits_stays_dark():
    assert (reread(np.full((SIDE, SIDE), 250, np.uint16), "dark.png") == 1).all()


def test_what_is_transparent_lies_on_white():
    rgba = np.full((SIDE, SIDE, 4), (0, 100, 200, 51), np.uint8)
    assert (reread(rgba, "a.png") == 0.2 * rgba[..., :3] + 0.8 * 255).all()
    assert (reread(rgba[..., [1, 3]], "grey.png") == 0.2 * 100 + 0.8 * 255).all()
    palette = Image.fromarray(np.eye(SIDE, dtype=np.uint8)).convert("P")
    palette.putpalette([9, 9, 9, 200, 0, 0])
    pixels = reread(palette, "palette.png", transparency=0)
    assert pixels[0, :2].tolist() == [[200, 0, 0], [255, 255, 255]]


# How a camera stores an upright picture, for each value of EXIF's orientation.
STORED = {
    2: RGB[:, ::-1],
    3: np.rot90(RGB, 2),
    4: RGB[::-1],
    5: RGB.transpose(1, 0, 2),
    6: np.rot90(RGB),
    7: np.rot90(RGB, 2).transpose(1, 0, 2),
    8: np.rot90(RGB, -1),
}


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_turns_a_photo_upright(name):
    for orientation, stored in STORED.items():
        (exif := Image.Exif())[0x0112] = orientation
        assert abs(reread(stored, name, exif=exif) - RGB).mean() < 3, orientation


def test_faulty_exif_does_not_cost_the_photo():
    assert abs(reread(RGB, "a.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f") - RGB).mean() < 3


def test_any_size_gives_its_central_square():
    assert (reread(np.pad(RGB, [(0, 0), (9, 9), (0, 0)]), "wide.png") == RGB).all()
    assert abs(reread(RGB.repeat(20, 0).repeat(20, 1), "large.jpg") - RGB).mean() < 2
    assert (reread(RGB[:1, :1], "dot.png") == RGB[0, 0]).all()


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side, monkeypatch):
    Image.fromarray(GREY).save("huge.png")
    content = Path("huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    checked = header + struct.pack(">I", zlib.crc32(header))
    Path("huge.png").write_bytes(content[:12] + checked + content[33:])
    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.load", lambda _: pytest.fail("decoded"))
    with pytest.raises(NNFrameError, match=r"huge\.png: it has more than 120,000,000 pixels"):
        read_photo(Path("huge.png"), 8)


def test_files_that_cannot_be_read_are_named_and_left_out():
    Image.fromarray(RGB).save("good.jpg")
    Path("cut.jpg").write_bytes(Path("good.jpg").read_bytes()[:-60])
    Path("empty.png").touch()
    Path("page.jpg").write_text("<html>Not found</html>")
    Path("notes.txt").write_text("Taken in May")
    Image.fromarray(RGB).save("drawing.eps")  # Pillow would run Ghostscript for it.
    with pytest.warns() as caught:
        kept = [file.name for file, _ in readable_photos(sorted(Path().iterdir()), 8)]
    assert kept == ["good.jpg"]
    named = "cut.jpg: it cannot be", "empty.png: it is damaged", "page.jpg", "drawing.eps, notes"
    assert all(name in str(each.message) for name, each in zip(named, caught, strict=True))
