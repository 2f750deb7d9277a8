from gputop_tui.keyboard.keymap import Keymap


def test_a_config_may_give_the_counters_key_to_another_action():
    keymap = Keymap({"capture": "C"})
    assert (keymap.default_key("C"), keymap.default_key("c")) == ("c", "")
    assert keymap.label("c C") == "C (none)"


def test_a_config_may_take_or_move_the_flame_graphs_key():
    assert Keymap({"filter": "f"}).default_key("f") == "slash"
    assert Keymap({"frames": "F"}).default_key("F") == "f"
