import pytest

from whatwhere.errors import WhatwhereError

CORNERS = 'xtl="10" ytl="10" xbr="30" ybr="40"'
CAT = ("cat", 10, 10, 30, 40)


def draw(files, shapes):
    files.images("images/a.png")
    files.text("annotations.xml", f'<annotations><image name="a.png">{shapes}</image></annotations>')


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (f'box {CORNERS} rotation="90.00"', (5, 15, 35, 35)),
        ('box xtl="40" ytl="20" xbr="50" ybr="30" rotation="45"', (37.9289, 17.9289, 52.0711, 32.0711)),
        ('polygon points="10,20;20.5,5;40,30"', (10, 5, 40, 30)),
        ('polyline points="10,20;20,5;40,30"', (10, 5, 40, 30)),
        ('ellipse cx="50" cy="25" rx="20" ry="10"', (30, 15, 70, 35)),
        ('ellipse cx="50" cy="25" rx="14" ry="2" rotation="45"', (40, 15, 60, 35)),
        ('mask rle="1, 2" left="10" top="10" width="20" height="30"', (10, 10, 30, 40)),
        (
            'cuboid xtl1="10" ytl1="20" xbl1="10" ybl1="40" xtr1="20" ytr1="20" xbr1="20" ybr1="40" '
            'xtl2="20" ytl2="10" xbl2="20" ybl2="30" xtr2="30" ytr2="10" xbr2="30" ybr2="30"',
            (10, 10, 30, 40),
        ),
    ],
)
def test_every_shape_gives_its_box(files, shape, box):
    draw(files, f'<{shape} label="cat"/><tag label="indoors"/>')
    assert (files.boxes(), files.faults()) == ({"images/a.png": [("cat", *box)]}, [])


def test_objects_are_in_their_z_order_and_groups_are_joined(files):
    pieces = f'<box label="dog" {CORNERS} group_id="1"/><polygon label="dog" points="50,5;60,9;55,9" group_id="1"/>'
    draw(files, f'<box label="cat" {CORNERS} z_order="2"/>{pieces}')
    assert files.boxes()["images/a.png"] == [("dog", 10, 5, 60, 40), CAT]


def test_a_skeleton_hides_what_is_occluded_or_outside(files):
    joints = [("nose", "10,10", ""), ("tail", "30,20", 'occluded="1"'), ("paw", "90,45", 'outside="1"')]
    points = "".join(f'<points label="{name}" points="{at}" {flag}/>' for name, at, flag in joints)
    draw(files, f'<skeleton label="cat">{points}</skeleton>')
    assert files.boxes() == {"images/a.png": [("cat", 8, 8, 32, 22)]}
    assert files.points() == [{"nose": (10, 10), "tail": None, "paw": None}]


def test_points_are_keypoints(files):
    box, single = f'<box label="cat" {CORNERS} group_id="1"/>', '<points label="nose" points="12,13"/>'
    draw(files, f'{box}{single}<points label="dog" points="50,10;70,20"/>')
    assert files.boxes() == {"images/a.png": [CAT, ("dog", 48, 8, 72, 22)]}
    assert files.points() == [{"nose": (12, 13)}, {"0": (50, 10), "1": (70, 20)}]


def test_a_projects_subsets_are_splits_and_folders(files):
    files.images("images/Train/a.png", "images/Validation/a.png", "images/default/a.png")
    subsets = ("Train", "Validation", "default")
    images = (f'<image name="a.png" subset="{name}"><box label="{name}" {CORNERS}/></image>' for name in subsets)
    files.text("annotations.xml", f"<annotations>{''.join(images)}</annotations>")
    found = {sample.scene.objects[0].label: (sample.path.parent.name, sample.split) for sample in files.read()}
    assert found == {"Train": ("Train", "train"), "Validation": ("Validation", "val"), "default": ("default", None)}


def test_tracks_are_read_with_their_frames_and_refused_without(files):
    boxes = f'<box frame="0" outside="0" {CORNERS}/><box frame="1" outside="1" {CORNERS}/>'
    meta = "<meta><task><size>3</size></task></meta>"
    files.text("annotations.xml", f'<annotations>{meta}<track id="0" label="cat">{boxes}</track></annotations>')
    with pytest.raises(WhatwhereError, match=r"has video tracks, but no frames .*'Save images'"):
        files.read()
    files.images(*(frames := [f"images/frame_00000{number}.PNG" for number in range(3)]))
    assert (files.boxes(), files.faults()) == (dict(zip(frames, [[CAT], [], []], strict=True)), [])


def test_a_jobs_frames_count_from_its_start(files):
    meta = "<meta><job><size>2</size><start_frame>100</start_frame></job></meta>"
    track = f'<track label="cat"><box frame="100" {CORNERS}/></track>'
    files.text("annotations.xml", f"<annotations>{meta}{track}</annotations>")
    files.images(*(frames := [f"frame_{number:06d}.png" for number in (99, 100, 101)]))
    assert files.boxes() == {frames[1]: [CAT], frames[2]: []}


def test_occluded_points_are_hidden(files):
    draw(files, '<points label="dog" points="50,10;70,20" occluded="1"/>')
    assert (files.boxes(), files.points()) == ({"images/a.png": [("dog", 48, 8, 72, 22)]}, [None])


def test_entities_are_refused_though_the_rest_is_sound(files):
    draw(files, f'<box label="cat" {CORNERS}/>')
    files.text("more.xml", '<!DOCTYPE annotations [<!ENTITY a "cat">]><annotations>&a;</annotations>')
    with pytest.raises(WhatwhereError, match=r"more\.xml declares XML entities"):
        files.read()
