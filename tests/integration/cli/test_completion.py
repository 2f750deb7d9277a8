import subprocess


def test_bash_completes_commands_and_options(machine):
    script = machine.run("completion", "bash").stdout

    def offered(*words):
        line = f"COMP_WORDS=(gputop {' '.join(words)}); COMP_CWORD={len(words)}"
        function = '$(complete -p gputop | sed "s/.*-F //; s/ .*//")'
        ask = f'{script}\n{line}; {function}; echo "${{COMPREPLY[@]}}"'
        result = subprocess.run(
            ["bash"], input=ask, capture_output=True, text=True, cwd=machine.folder
        )
        return result.stdout.split()

    (machine.folder / "trace.json").touch()
    assert sorted(offered("cap")) == ["capture", "captures"]
    assert offered("--repl") == ["--replay"]
    assert offered("--theme", "mo") == ["mono"]
    assert offered("view", "tra") == ["trace.json"]
    assert offered("capture", "--coun") == ["--count", "--counters"]
    assert offered("capture", "-o", "tra") == ["trace.json"]
    assert offered("--hostfile", "tra") == ["trace.json"]
    assert offered("diff", "tra") == ["trace.json"]
