import gzip

import pytest

from whatwhere.data import limits
from whatwhere.errors import WhatwhereError

HEADER = "filename,label,xmin,ymin,xmax,ymax"
CAT = [("cat", 10, 10, 30, 40)]


def table(files, text, name="boxes.csv"):
    files.images("images/a.png")
    files.text(name, text)


@pytest.mark.parametrize(
    "text",
    [
        "filename,cell_type,xmin,xmax,ymin,ymax\na.png,cat,12.5,30,10,40",
        "YMax,XMax,YMin,XMin,Class,Image Name\n40,30,10,12.5,cat,a.png",
        "filename;label;xmin;ymin;xmax;ymax\na.png;cat;12,5;10;30;40",
        "sep=;\nfilename;label;xmin;ymin;xmax;ymax\na.png;cat;12.5;10;30;40",
        "filename\tlabel\txmin\tymin\txmax\tymax\na.png\tcat\t12.5\t10\t30\t40",
        f'"My pets, 2024"\n,,,,,\n{HEADER}\n\n,,,,,\n a.png, "cat", 12.5, 10, 30, 40\n{HEADER}\n',
        ",file,name,x1,y1,x2,y2\n0,a.png,cat,12.5,10,30,40",
        "path,category,x0,y0,x1,y1\na.png,cat,12.5,10,30,40",
        "image,label,x,y,width,height\na.png,cat,12.5,10,17.5,30",
        "image_id,width,height,label,x,y,w,h\na,100,50,cat,12.5,10,17.5,30",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,12.5,10,17.5,30,a.png,100,50",
        "image,class_id,class_name,x_center,y_center,w,h\na.png,3,cat,0.2125,0.5,0.175,0.6",
        "Foto,Tierart,xmin,ymin,xmax,ymax,score\na.png,cat,12.5,10,30,40,0.9",
        'ImageID,Source,LabelName,XMin,XMax,YMin,YMax\na,,cat,"0,125","0,300","0,200","0,800"',
        "filename;label;xmin;ymin;xmax;ymax\na.png;cat;0.125;0.200;0.300;0.800",
        "\nimages/a.png,12.5,10,30,40,cat",
        "a.png,1.25E+01,10,30,40,cat,",
        "filename,x1,y1,x2,y2,x3,y3,x4,y4,label\na.png,14,10,30,14,28,40,12.5,36,cat",
    ],
)
def test_every_form_gives_the_same_box(files, text):
    table(files, text)
    assert (files.boxes(), files.faults()) == ({"images/a.png": [("cat", 12.5, 10, 30, 40)]}, [])


def test_open_images_ids_get_their_names_and_groups_are_no_objects(files):
    table(files, "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,/m/01,.1,.3,.2,.8,0\na,/m/01,0,1,0,1,1")
    files.text("class-descriptions-boxable.csv", "/m/01,cat\n/m/02,dog")
    assert files.boxes() == {"images/a.png": CAT}


def test_without_a_label_column_all_objects_have_one_label(files):
    table(files, "image,xmin,ymin,xmax,ymax\na.png,10,10,30,40")
    assert files.read().labels == {"object": 1}


def test_empty_rows_and_unlisted_neighbours_are_backgrounds(files):
    files.images("images/b.png", "images/c.png", "unlabelled/d.png")
    table(files, "b.png,,,,,\na.png,10,10,30,40,cat")
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT, "images/b.png": [], "images/c.png": []}, [])


def test_bad_rows_are_reported_by_line(files):
    table(
        files,
        f"Title\n{HEADER}\n\na.png,cat,10,10,30,40\n,cat,1,1,5,5\na.png,cat,1,x,5,5\na.png,cat\nb.png,cat,1,1,5,5",
    )
    assert files.boxes() == {"images/a.png": CAT}
    assert sorted((problem.line, problem.kind) for problem in files.read().problems) == [
        (5, "row without an image"),
        (6, "box without four finite numbers"),
        (7, "box without four finite numbers"),
        (8, "image not found"),
    ]


def test_one_stray_row_does_not_change_the_unit(files):
    table(files, f"{HEADER}\na.png,cat,.1,.2,.3,.8\na.png,dog,0,0,30,40\na.png,dog,.5,0,1,.5")
    assert files.boxes() == {"images/a.png": [*CAT, ("dog", 50, 0, 100, 25)]}
    assert [(problem.kind, problem.line) for problem in files.read().problems] == [("box in pixels among fractions", 3)]


def test_a_faulty_first_row_is_not_taken_for_a_title(files):
    table(files, "a.png,n/a,10,30,40,cat\na.png,10,10,30,40,cat")
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT}, ["box without four finite numbers"])


def test_other_tables_about_the_images_are_not_boxes(files):
    table(files, f"{HEADER}\na.png,cat,10,10,30,40")
    files.text("a-exposure.csv", "image,red,green,blue,iso,camera\na.png,1,2,30,400,mine")
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT}, [])


def test_a_split_column_outranks_the_files_name_and_held_out_wins(files):
    files.images("images/b.png", "images/c.png")
    rows = ["a.png,cat,1,1,5,5,Train", "b.png,cat,1,1,5,5,train", "b.png,cat,2,2,6,6,valid", "c.png,cat,1,1,5,5,dev"]
    table(files, "\n".join([f"{HEADER},split", *rows]), "test.csv")
    assert files.splits() == {"a": "train", "b": "val", "c": "test"}
    assert (files.read().labels, files.faults()) == ({"cat": 4}, ["split that is not train, val or test"])


def test_a_file_of_all_rows_beside_those_of_the_splits(files):
    files.images("images/b.png")
    rows = {"train": "a.png,cat,10,10,30,40", "test": "b.png,cat,10,10,30,40"}
    for name, text in (rows | {"all": "\n".join(rows.values())}).items():
        table(files, f"{HEADER}\n{text}", f"{name}.csv")
    assert (files.splits(), files.read().labels, files.faults()) == ({"a": "train", "b": "test"}, {"cat": 2}, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,40,30,20,10,cat", "has no header, and its rows are not image,x1,y1,x2,y2,label"),
        ("label,xmin,ymin,xmax,ymax\ncat,1,1,5,5", "has boxes but no column of images"),
        ("image,Art,Ort,xmin,ymin,xmax,ymax\na.png,cat,Ulm,1,1,5,5", "could have its labels in 'Art' or 'Ort'"),
        (f'{HEADER}\na.png,"cat,1,1,5,5\na.png,cat,2,2,6,6', "has a quote on line 2 that is not closed"),
        (f"{HEADER}\na.png,café,1,1,5,5".encode("cp1252"), "is not UTF-8"),
        (f"{HEADER}\na.png,cat,1,1,5,5".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_what_is_unclear_is_refused_with_the_remedy(files, text, cause):
    table(files, text)
    with pytest.raises(WhatwhereError, match=rf"boxes\.csv {cause}"):
        files.read()


def test_the_limit_holds_for_what_a_file_unpacks_to(files, monkeypatch):
    table(files, gzip.compress(f"{HEADER}\na.png,cat,10,10,30,40".encode() + b"\n" * 9000), "boxes.csv.gz")
    assert files.boxes() == {"images/a.png": CAT}
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 5000)
    with pytest.raises(WhatwhereError, match="too large: the limit is 5,000 bytes"):
        files.read()


def test_predictions_beside_labels_are_not_labels(files):
    table(files, f"{HEADER}\na.png,cat,10,10,30,40")
    files.images("images/b.png")
    files.text("a-guess.csv", f"{HEADER},confidence\na.png,dog,1,1,9,9,0.9\nb.png,cat,1,1,9,9,0.1")
    assert files.boxes() == {"images/a.png": CAT, "images/b.png": []}
