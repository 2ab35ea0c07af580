from dataclasses import dataclass

import pytest

import nnframe as nn
from nnframe.component import Component, builtin_types


@dataclass
class Gain(nn.Layer):
    start: float = 1.0

    def __post_init__(self):
        if self.start > 9:
            raise ValueError("start is too large")


def test_components_compare_and_hash_by_identity():
    assert Gain() != Gain()
    assert len({nn.Dense(1), nn.Dense(1)}) == 2


def test_fields_without_dataclass_are_an_error():
    class Forgetful(nn.Layer):
        size: int = 3

    with pytest.raises(
        ValueError, match=r"Forgetful declares fields \(size\), so it needs @dataclass"
    ):
        Forgetful()


def test_field_named_like_a_method_is_an_error():
    with pytest.raises(ValueError, match="field named 'state', which would hide Layer.state"):

        @dataclass
        class Clash(nn.Layer):
            state: int = 0


def test_base_checks_do_not_need_super_post_init():
    with pytest.raises(ValueError, match="trainable: must be true or false, got 'no'"):
        Gain(trainable="no")


def test_own_check_gets_the_key():
    with pytest.raises(ValueError, match="layers.0: Gain: start is too large"):
        nn.MLP.from_config({"layers": [{"type": "anywhere:Gain", "start": 10}]}, [Gain])


def test_nested_config_round_trip():
    dense = nn.Dense(3, "relu", constraints={"weights": nn.MaxNorm(3)}, learning_rule="SGD")
    model = nn.MLP([dense, Gain(2)], nn.Huber(2), nn.Adam(nn.OneCycle(0.1)))
    again = nn.MLP.from_config(model.get_config(), [Gain])
    assert repr(again) == repr(model)
    assert isinstance(again.layers[0].learning_rule, nn.SGD)


def test_class_for_instance_says_to_call_it():
    with pytest.raises(ValueError, match=r"Call it: CrossEntropy\(\)"):
        nn.MLP([], cost=nn.CrossEntropy)


def test_users_classes_stay_out_of_the_registry():
    assert "Dense" in builtin_types(Component)
    assert "Gain" not in builtin_types(Component)
