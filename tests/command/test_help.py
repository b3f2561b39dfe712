import re


def test_every_subcommand_has_an_example(maar):
    listing = maar.cli("--help").stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    names = set(re.findall(r"^  (\w+) ", listing, re.MULTILINE)) - {"help"}
    assert names >= {"run", "devices", "config", "soak"}
    for name in names:
        assert re.search(rf"(?s)Examples?\b.*\bmaar {name}\b", maar.cli(name, "--help").stdout), (
            name
        )
