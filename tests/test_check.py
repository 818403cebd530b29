import json

import pytest
from helpers import INSTANT, make_images, voc_xml, wsod, wsod_error


@pytest.fixture
def data(tmp_path):
    make_images(tmp_path / "photos", ["a.jpg", "b.jpg", "c.jpg", "forgotten.jpg"])
    (tmp_path / "tags.csv").write_text("image,label\na.jpg,horse\na.jpg,cat\nb.jpg,hosre\nc.jpg,\n")
    return tmp_path / "photos", "--tags", tmp_path / "tags.csv"


def test_counts_advice_and_an_estimate(data, capsys):
    wsod("check", *data, "--json")
    summary = json.loads(capsys.readouterr().out)
    assert summary["images"] == {"a.jpg": ["cat", "horse"], "b.jpg": ["hosre"], "c.jpg": []}
    assert (summary["classes"], summary["negatives"]) == ({"cat": 1, "horse": 1, "hosre": 1}, 1)
    assert summary["left_out"] == ["forgotten.jpg"] and not summary["faults"]
    assert summary["estimate"]["cache_bytes"] > 3 * 37 * 28 * 384 * 2 and summary["estimate"]["seconds"] > 0
    wsod("check", *data)
    text = capsys.readouterr().out
    assert all(
        each in text for each in ("3 usable images", "horse / hosre", "cannot tell these classes apart", " min ")
    )


def test_every_fault_is_named_and_fit_refuses_the_same(data, tmp_path, capsys):
    photos, _, tags = data
    (photos / "a.jpg").write_bytes((photos / "a.jpg").read_bytes()[:-20])
    (photos / "b.jpg").write_bytes(b"")
    tags.write_text(tags.read_text() + "".join(f"gone{number}.jpg,cat\n" for number in range(30)))
    wsod_error("check", *data)
    text = capsys.readouterr().out
    assert all(name in text for name in ("a.jpg cannot be read", "b.jpg is not an image", "row 35", "gone29.jpg"))
    assert "gone0.jpg" in wsod_error("fit", *data, "--out", tmp_path / "run", "--config-file", INSTANT)
    assert not (tmp_path / "run").exists()


def test_an_annotation_without_its_image_and_copies_with_other_tags(tmp_path, capsys):
    make_images(tmp_path, ["a.jpg"])
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes())
    for name, tag in {"a": "cat", "b": "dog", "c": "cat"}.items():
        (tmp_path / f"{name}.xml").write_text(voc_xml([(tag, None, False)]))
    assert "c.xml has no image" in wsod_error("check", tmp_path)
    assert "same image, with different tags:\n  a.jpg / b.jpg" in capsys.readouterr().out
