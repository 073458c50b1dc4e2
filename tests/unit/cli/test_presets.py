from netjail.config.model import Policy, effective
from netjail.config.presets import preset_names


def test_presets_are_listed_shown_and_valid(netjail):
    listed = [line.split()[0] for line in netjail("presets").stdout.splitlines()]
    assert listed == preset_names() == ["anthropic", "gemini", "github", "huggingface", "openai"]
    assert "api.github.com" in netjail("presets", "GitHub").stdout
    assert all(effective(Policy(presets=[name])).allow for name in listed)
