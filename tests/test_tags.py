"""Tags as people keep them give the clean file's result, or a message that names the cause."""

import csv
import json
import tempfile
import unicodedata
from pathlib import Path

import openpyxl
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from helpers import make_images, voc_xml
from hypothesis import given
from hypothesis import strategies as st

from wccn_sgwsod.data.advice import advise
from wccn_sgwsod.data.catalog import named_source
from wccn_sgwsod.data.inspection import inspect
from wccn_sgwsod.data.names import NameIndex
from wccn_sgwsod.data.sources import FolderSource, TagSet
from wccn_sgwsod.data.tables import read_table
from wccn_sgwsod.errors import InputError

EXPECTED = {"a.jpg": {"cat", "dog"}, "sub/b 1.JPG": {"cat"}, "é.png": set()}
CLEAN = "image,label\na.jpg,cat\na.jpg,dog\nsub/b 1.JPG,cat\né.png,\n"
WIDE = "image,cat,dog\na.jpg,1,1\nsub/b 1.JPG,1,0\né.png,0,0\n"

SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "other header names": CLEAN.replace("image,label", "File Name,TAGS"),
    "header in another language": CLEAN.replace("image,label", "Bild,Tier"),
    "no header": CLEAN.removeprefix("image,label\n"),
    "title": "Pets, spring 2020\n,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,\n\n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "no separator after a negative": CLEAN.replace("é.png,", "é.png"),
    "no extensions": CLEAN.replace(".jpg", "").replace(".JPG", "").replace(".png", ""),
    "names in another case": CLEAN.replace("a.jpg", "A.JPG").replace("1.JPG", "1.jpg"),
    "tags in another case": CLEAN.replace("JPG,cat", "JPG,Cat"),
    "invisible marks": CLEAN.replace("JPG,cat", "JPG\u200e,cat\u200b\0"),
    "full-width letters": CLEAN.replace("JPG,cat", "JPG,\uff43\uff41\uff54"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "Windows paths": CLEAN.replace("sub/", "C:\\photos\\sub\\"),
    "bare file names": CLEAN.replace("sub/", ""),
    "joined files": CLEAN + CLEAN,
    "quoted list": 'image,label\na.jpg,"cat, dog"\nsub/b 1.JPG,cat\né.png,\n',
    "list with semicolons": "image,label\na.jpg,cat;dog\nsub/b 1.JPG,cat\né.png,\n",
    "list with commas among semicolons": "image;label\na.jpg;cat,dog\nsub/b 1.JPG;cat\né.png;\n",
    "list on two lines": 'image,label\na.jpg,"cat\ndog"\nsub/b 1.JPG,cat\né.png,\n',
    "list as Python prints it": "image,label\na.jpg,\"['cat', 'dog']\"\nsub/b 1.JPG,['cat']\né.png,[]\n",
    "numbered label columns": "image,label 1,label 2\na.jpg,cat,dog\nsub/b 1.JPG,cat,\né.png,,\n",
    "index, notes and another order": ",tags,notes,photo\n0,cat|dog,blurred,a.jpg\n1,cat,,sub/b 1.JPG\n2,,,é.png\n",
    "a column per class": WIDE,
    "a column per class, in decimals": WIDE.replace(",1", ",1.00").replace(",0", ',"0,00"'),
    "a column per class, as NumPy saves it": WIDE.replace(",1", ",1.000e+00").replace(",0", ",0E+00"),
    "a column per class, ticked": "image,cat,dog\na.jpg,x,TRUE\nsub/b 1.JPG,yes,\né.png,,no\n",
}
REFUSED = {
    "": "no usable row",
    "image,label\n": "no usable row",
    "image,label\nz.jpg,cat\n": "no usable row",
    CLEAN + "z.jpg,cat\n": "row 6: there is no image 'z.jpg'",
    CLEAN.replace("image,label\n", "z.jpg,cat\n"): "row 1: there is no image 'z.jpg'",
    CLEAN + ",dog\n": "row 6: it names no image",
    CLEAN + "a.jpg,cat,dog\n": "row 6 has more cells than the header",
    CLEAN.replace("a.jpg,dog", 'a.jpg,"dog'): "row 3: a quotation mark is not closed",
    WIDE.replace("1,0", "1,2"): "row 3 the column 'dog' holds '2'",
    WIDE.replace("1,0", "1,10"): "row 3 the column 'dog' holds '10'",
    WIDE.replace("1,0", "1,0.01"): "row 3 the column 'dog' holds '0.01'",
    WIDE.removeprefix("image,cat,dog\n"): "need a header row",
    "image,label\na.jpg,1\né.png,0\n": "may be two classes or mean absent and present",
    CLEAN + "old/a.jpg,cat\nnew/a.jpg,dog\n": "both match a.jpg",
}


@pytest.fixture
def photos(tmp_path):
    return make_images(tmp_path / "photos", EXPECTED)


def usable(tag_set):
    inspect(tag_set).raise_faults()
    return tag_set


def tags_of(photos, content, name="tags.csv"):
    path = photos.with_name(name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return usable(FolderSource(photos, path).tags())


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_variants_of_a_table(photos, variant):
    assert tags_of(photos, SAME_AS_CLEAN[variant]) == TagSet(photos, EXPECTED, ["cat", "dog"], [], [])


@pytest.mark.parametrize("content", REFUSED)
def test_unusable_tables_are_refused_with_file_row_and_cause(photos, content):
    with pytest.raises(InputError, match=f"(?s)tags.csv.*{REFUSED[content]}"):
        tags_of(photos, content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named(photos, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        tags_of(photos, CLEAN.encode(encoding))


@pytest.mark.parametrize("table", [CLEAN, WIDE])
def test_a_workbook_with_a_cover_sheet_and_a_title(photos, table):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About these photos"])
    sheet = workbook.create_sheet()
    for row in [["Pets"], [], *csv.reader(table.splitlines())]:
        sheet.append([None, *(int(cell) if cell.isdigit() else cell or None for cell in row)])
    workbook.save(photos.with_name("tags.xlsx"))
    assert FolderSource(photos, photos.with_name("tags.xlsx")).tags().tags == EXPECTED
    with pytest.raises(InputError, match="not a readable Excel workbook"):
        tags_of(photos, CLEAN, "tags.xlsx")


def test_a_coco_file_needs_no_boxes(photos):
    content = {
        "images": [{"id": 7 * number, "file_name": name} for number, name in enumerate(EXPECTED)],
        "categories": [{"id": 5, "name": "dog"}, {"id": 0, "name": "cat"}],
        "annotations": [{"image_id": image, "category_id": tag} for image, tag in [(0, 0), (0, 0), (0, 5), (7, 0)]],
    }
    assert tags_of(photos, json.dumps(content), "tags.json").tags == EXPECTED
    with pytest.raises(InputError, match="category 5 has no name"):
        tags_of(photos, json.dumps(content).replace('"dog"', "null"), "tags.json")
    with pytest.raises(InputError, match="lacks 'categories'"):
        tags_of(photos, json.dumps({"images": []}), "tags.json")


def test_xml_beside_images_gives_no_tag_for_a_difficult_object(photos):
    for name, tags in EXPECTED.items():
        objects = [*((tag, None, False) for tag in tags), ("bird", (1, 1, 5, 5), True)]
        (photos / name).with_suffix(".xml").write_text(voc_xml(objects, size=(0, 0)))
    assert FolderSource(photos).tags().tags == EXPECTED
    (photos / "a.xml").write_text("<annotation>")
    with pytest.raises(InputError, match=r"a\.xml is not valid XML"):
        usable(FolderSource(photos).tags())


def test_a_folder_per_class(tmp_path):
    make_images(tmp_path, ["cat/1.jpg", "dog/1.jpg", "dog/more/2.jpg", "_none/1.jpg", "loose.jpg", "cat/.hidden.jpg"])
    expected = {"_none/1.jpg": set(), "cat/1.jpg": {"cat"}, "dog/1.jpg": {"dog"}, "dog/more/2.jpg": {"dog"}}
    assert FolderSource(tmp_path).tags() == TagSet(tmp_path, expected, ["cat", "dog"], ["loose.jpg"], [])


def test_split_folders_are_not_taken_for_classes(tmp_path):
    make_images(tmp_path, ["train/cat/1.jpg", "train/dog/1.jpg", "test/cat/1.jpg"])
    with pytest.raises(InputError, match="choose one with --split"):
        FolderSource(tmp_path).tags()
    assert FolderSource(tmp_path, split="train").tags().class_names == ["cat", "dog"]


def test_a_voc_tree_trains_on_trainval_unless_told_otherwise(voc_tree):
    assert list(FolderSource(voc_tree.parent).tags().tags) == [f"{number:06}.jpg" for number in range(12)]
    assert len(FolderSource(voc_tree, split="test").tags().tags) == 4
    with pytest.raises(InputError, match="Splits: test, trainval"):
        FolderSource(voc_tree, split="val").tags()


def test_equal_file_names_need_their_folder(tmp_path):
    photos = make_images(tmp_path / "photos", ["x/1.jpg", "y/1.jpg"])
    assert tags_of(photos, "image,label\nx/1,NA\ny/1.jpg,null\n").tags == {"x/1.jpg": {"NA"}, "y/1.jpg": {"null"}}
    with pytest.raises(InputError, match=r"row 2: '1\.jpg' could be x/1\.jpg or y/1\.jpg"):
        tags_of(photos, "image,label\n1.jpg,cat\n")


def test_row_numbers_are_not_taken_for_image_names(tmp_path):
    photos = make_images(tmp_path / "photos", ["1.jpg", "2.jpg"])
    assert tags_of(photos, "id,image,label\n1,2,cat\n2,1,dog\n").tags == {"1.jpg": {"dog"}, "2.jpg": {"cat"}}


def test_a_data_set_from_detectron2s_catalogue(photos):
    annotations = [[{"category_id": 2}, {"category_id": 0}], [{"category_id": 2}], []]
    records = [
        {"file_name": str(photos / name), "annotations": each} for name, each in zip(EXPECTED, annotations, strict=True)
    ]
    DatasetCatalog.register("pets", lambda: records)
    MetadataCatalog.get("pets").thing_classes = ["dog", "bird", "cat"]
    assert named_source("pets").tags() == TagSet(photos, EXPECTED, ["dog", "bird", "cat"])
    annotations[2].append({"category_id": 99})
    with pytest.raises(InputError, match="category_id 99"):
        named_source("pets").tags()


words = st.text("abcü猫 '\"-", min_size=1, max_size=6).map(lambda text: f"w{text}w")


@given(st.dictionaries(words, st.sets(words, max_size=3), min_size=1), st.sampled_from(",;\t"), st.booleans())
def test_whatever_the_csv_module_writes_is_read_back(tags, separator, quote_all):
    tags = {f"{name}.jpg": each for name, each in tags.items()}
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "tags.csv")).open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
            writer.writerows(
                [("image", "label"), *((name, tag) for name, each in tags.items() for tag in each or [""])]
            )
        assert read_table(path, NameIndex(tags)) == (tags, [])


def test_advice_names_each_weakness():
    tags = {f"{number}.jpg": {"sky", "horse", "rider"} if number < 25 else {"sky", "class 1"} for number in range(50)}
    tags |= {"x.jpg": {"sky", "hosre"}, "y.jpg": {"sky", "class 2"}}
    names = ["class 1", "class 2", "horse", "hosre", "rider", "sky"]
    left_out, few, misspelt, twins, everywhere = advise(TagSet(Path(), tags, names, ["z.jpg"]))
    assert left_out.endswith("z.jpg") and few.endswith("class 2: 1\n  hosre: 1")
    assert misspelt.endswith(":\n  horse / hosre") and twins.endswith("horse / rider") and everywhere.endswith("sky")
