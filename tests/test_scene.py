import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from whatwhere import Scene, SceneObject
from whatwhere.scene import MAX_OBJECTS, explain

FINE = {"label": "a", "box": [0.1, 0.2, 0.3, 0.4]}


@pytest.mark.parametrize(
    ("fault", "place", "words"),
    [
        ({"box": [10, 20, 30, 40]}, "objects[1].box", "looks like pixels"),
        ({"box": [0.5, 0.5, 0.8, 0.9]}, "objects[1].box", "use 0.5,0.5,0.3,0.4"),
        ({"box": [0.1, 0.2, 0.3]}, "objects[1].box", "4 numbers"),
        ({"box": "0.1,0.2,0.3,0.4"}, "objects[1].box", "4 numbers"),
        ({"box": [0.1, 0.2, 0, 0.3]}, "objects[1].box", "above 0"),
        ({"box": [0.1, 0.2, 0.3, -0.1]}, "objects[1].box", "above 0"),
        ({"box": [1.1, 0.2, 0.1, 0.1]}, "objects[1].box", "outside"),
        ({"box": [float("nan"), 0.2, 0.1, 0.1]}, "objects[1].box[0]", "finite"),
        ({"keypoints": {"beak": [30, 40]}}, "objects[1].keypoints.beak", "looks like pixels"),
        ({"keypoints": {"beak": [-0.1, 0.5]}}, "objects[1].keypoints.beak", "outside"),
        ({"label": " "}, "objects[1].label", "empty"),
        ({"seed": -1}, "objects[1].seed", "greater than"),
        ({"caption": 3}, "objects[1].caption", "string"),
        ({"bbox": [0, 0, 1, 1]}, "objects[1]", "Did you mean 'box'"),
    ],
)
def test_an_error_names_the_object_and_the_field(fault, place, words):
    with pytest.raises(ValidationError) as caught:
        Scene(objects=[FINE, FINE | fault])
    message = explain(caught.value)
    assert message.startswith(f"{place}: ")
    assert words in message
    assert "\n" not in message


def test_a_number_is_taken_as_its_text():
    assert SceneObject(label=3).label == "3"


def test_both_spellings_of_an_accent_are_one_label():
    assert SceneObject(label="cafe\u0301").label == "caf\u00e9"


def test_a_box_partly_outside_is_clipped():
    assert SceneObject(box=[-0.1, 0.8, 0.3, 0.4]).box == pytest.approx((0, 0.8, 0.2, 0.2))


def test_a_change_is_checked_too():
    obj = SceneObject(**FINE)
    with pytest.raises(ValidationError, match="pixels"):
        obj.box = (10, 10, 20, 20)


def test_a_hidden_keypoint_survives_json():
    scene = Scene(objects=[{"keypoints": {"beak": [0.2, 0.1], "tail": None}}])
    assert Scene.model_validate_json(scene.to_json()).objects[0].keypoints == {"beak": (0.2, 0.1), "tail": None}


def test_too_many_objects_are_refused_with_the_limit():
    with pytest.raises(ValidationError, match=f"at most {MAX_OBJECTS:,}"):
        Scene(objects=[FINE] * 100_000)


@given(
    st.text(min_size=1).filter(str.strip),
    st.tuples(st.floats(-0.2, 0.99), st.floats(-0.2, 0.99), st.floats(0.21, 0.5), st.floats(0.21, 0.5)),
    st.integers(0, 2**64 - 1),
)
def test_json_gives_the_same_scene_back(label, box, seed):
    scene = Scene(seed=seed, objects=[{"label": label, "box": box}])
    assert Scene.model_validate_json(scene.to_json()) == scene
