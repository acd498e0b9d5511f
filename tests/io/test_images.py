import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from difflow import InputError
from difflow.io.images import read_images

# White at the top left and the bottom right but one.
PICTURE = Image.fromarray(np.array([[255, 0, 0], [0, 255, 0]], np.uint8))
GREY = np.array([[0, 255], [255, 0], [0, 0]])


def flat(value, size=(3, 2)):
    return Image.new("L", size, value)


def tiff(pages, **options):
    file = io.BytesIO()
    pages[0].save(file, "TIFF", save_all=True, append_images=pages[1:], **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_y_counts_up_from_the_bottom_in_every_mode(mode, suffix, tmp_path):
    PICTURE.convert(mode).save(tmp_path / f"a.{suffix}")
    assert_array_equal(read_images(tmp_path / f"a.{suffix}"), GREY)


@pytest.mark.parametrize("dtype, name", [("<u2", "a.png"), ("<u2", "a.tif"), (">u2", "a.tif"), ("f4", "a.tif")])
def test_deep_grey_keeps_its_values(dtype, name, tmp_path):
    Image.fromarray((200.0 * np.asarray(PICTURE)).astype(dtype)).save(tmp_path / name)
    grey = read_images(tmp_path / name)
    assert grey.dtype.isnative
    assert_array_equal(grey, 200 * GREY)


def test_a_picture_reads_as_it_is_shown(tmp_path):
    drawing = Image.new("RGBA", PICTURE.size, "black")
    drawing.putalpha(PICTURE.point(lambda value: 255 - value))
    drawing.save(tmp_path / "transparent.png")
    indexed = PICTURE.point(lambda value: value == 0).convert("P")
    indexed.putpalette([255, 255, 255, 0, 0, 0])
    indexed.save(tmp_path / "indexed.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("turned.png", "turned.tif"):
        PICTURE.rotate(90, expand=True).save(tmp_path / name, exif=exif)
    for file in tmp_path.iterdir():
        assert_array_equal(read_images(file), GREY, err_msg=file.name)


def test_slices_stack_in_natural_order(tmp_path):
    files = [tmp_path / name for name in ("slice10.png", "Slice2.PNG", "slice1.png")]
    for file, value in zip(files, (10, 2, 1), strict=True):
        flat(value).save(file)
    (tmp_path / "notes.txt").write_text("a scan")
    (tmp_path / "._slice1.png").write_text("left by macOS")
    expected = np.broadcast_to([1, 2, 10], (3, 2, 3))
    assert_array_equal(read_images(tmp_path), expected)
    assert_array_equal(read_images(map(str, files)), expected)
    assert read_images(files[:1]).shape == (3, 2, 1)
    (tmp_path / "stack.tif").write_bytes(tiff([flat(1), flat(2), flat(10)]))
    assert_array_equal(read_images(tmp_path / "stack.tif"), expected)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_stack_cut_short_never_loses_pages_silently(compression, tmp_path):
    content = tiff([flat(value, (8, 8)) for value in (1, 2, 3)], compression=compression)
    for end in range(0, len(content), 3):
        (tmp_path / "a.tif").write_bytes(content[:end])
        try:
            stack = read_images(tmp_path / "a.tif")
        except InputError as error:
            assert "a.tif" in str(error)
        else:
            assert_array_equal(stack, np.broadcast_to([1, 2, 3], (8, 8, 3)))


@pytest.mark.parametrize(
    "content, message",
    [
        (tiff([flat(0), flat(0, (4, 2))]), "page 2, has 4 × 2 pixels.*3 × 2"),
        (tiff([flat(0), Image.new("I;16", (3, 2))]), "uint16.*uint8"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not a TIFF"),
        (b"P5 9000 9000 255 ", "over the limit of 67,108,864"),
        (b"P5 90000 90000 255 ", "over the limit of 67,108,864"),
        (b"P5 90 90 255 abc", "cut short"),
    ],
    ids=range(6),
)
def test_a_bad_file_names_the_cause(content, message, tmp_path):
    (tmp_path / "scan").write_bytes(content)
    with pytest.raises(InputError, match=f"scan.*{message}"):
        read_images(tmp_path / "scan")


def test_too_few_or_too_many_pictures_are_refused(tmp_path):
    for path, message in ((tmp_path, "no pictures"), ([], "empty"), (tmp_path / "a.png", "cannot be read")):
        with pytest.raises(InputError, match=message):
            read_images(path)
    (tmp_path / "a.pgm").write_bytes(b"P5 8192 8192 255 ")
    with pytest.raises(InputError, match="over the limit of 1,073,741,824"):
        read_images(17 * [tmp_path / "a.pgm"])
