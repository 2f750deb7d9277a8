"""What is masked in a command line, and what stays."""

import json
import random
import re
import shlex
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.base import masking
from gputop.base.masking import MASK, find_secrets, mask_arguments, mask_command
from gputop.base.text import MAX_TEXT_CHARS, safe_text
from gputop.linux.environment import mask_environment
from tests.support.planted_secrets import ALNUM, MARK, plant

ANY = ALNUM + string.punctuation + " " * 8 + "\n\té\udcff"


@pytest.mark.parametrize("seed", range(8))
def test_no_planted_secret_is_left_in_arguments(seed):
    for arguments in plant(random.Random(seed), ANY):
        masked = mask_arguments(arguments)
        assert MARK not in masked, arguments
        assert masked.startswith(arguments[0])
        assert mask_command(masked) == masked


@pytest.mark.parametrize("seed", range(8))
def test_nor_in_a_script(seed):
    alphabet = ALNUM + " $&;|,=:@/#(){}"
    for arguments in plant(random.Random(seed), alphabet):
        for line in (shlex.join(arguments), " \\\n  ".join(map(shlex.quote, arguments))):
            masked = mask_arguments(["bash", "-lc", f"cd /data\n{line} && echo done"])
            assert MARK not in masked, line
            assert masked.endswith("&& echo done"), line
            assert mask_command(masked) == masked


@pytest.mark.parametrize("seed", range(4))
def test_nor_where_the_arguments_have_run_together(seed):
    for arguments in plant(random.Random(seed)):
        title, script = " ".join(arguments), shlex.join(arguments)
        for masked in (
            mask_arguments([title, "", ""]),
            mask_arguments(title.split(" ")),  # as procfs.read_arguments gives a title
            mask_arguments(["ssh", "node1", shlex.join(["sh", "-c", script])]),
            mask_arguments(["launch", json.dumps({"run": title})]),
            mask_command(safe_text(title)),
            mask_command(safe_text(f"sh -c cd /data\n{script}")),
        ):
            assert MARK not in masked, arguments


@pytest.mark.parametrize("seed", range(8))
def test_nor_among_others(seed):
    commands = plant(rng := random.Random(seed))
    rng.shuffle(commands)
    assert MARK not in mask_arguments([argument for each in commands for argument in each])
    assert MARK not in mask_arguments(["sh", "-c", "; ".join(map(shlex.join, commands))])


def test_no_pattern_matches_without_the_text_that_it_is_run_for():
    commands = [" ".join(arguments) for arguments in plant(random.Random(0))]
    for pattern, required in (masking._SECRET_PREFIXES | masking._SECRET_FORMATS).items():
        matches = [found for command in commands if (found := re.search(pattern, command))]
        assert matches, pattern
        assert all(required in found.string[found.start() :] for found in matches), pattern


def test_nor_in_the_environment():
    commands = {f"ARGS_{n}": shlex.join(each) for n, each in enumerate(plant(random.Random(0)))}
    assert {variable.value for variable in mask_environment(commands, reveal=False)} == {MASK}


@pytest.mark.parametrize(
    "command",
    [
        "serve --hf-token <abc> --max-tokens 4096 --api-key=<123456> --tokenizer x",
        "serve --password <1234> --token <-x_Y9> --no-auth model --token --verbose",
        "serve --passphrase '<none of your business>' --pass=<a,b=c> -v",
        "env KEY=<value> EMPTY_TOKEN= python train.py wandb.key=<abc> lr=0.1",
        "train redis://ana:<pw>@db:6379/0 https://example.com/?a=1&sig=<abc>&b=2",
        "lm_eval --model_args pretrained=m,token=<abc>,dtype=half",
        "sshpass -p <pw> ssh -p 22 node1 python -u train.py",
        "curl -u <ana:1234> example.com",
        "ngrok add-authtoken <aws_session_token> aws_session_token <abc>",
        """serve '{"api_key": "<a b>", "max_tokens": 5, "eos_token": "."}'""",
        "bash -c 'HF_TOKEN=<abc> vllm serve m'",
        "bash -c 'export TOKEN=<abc>; wandb login <def> && python train.py'",
        """bash -c 'serve --password "<a b>" --port 80'""",
        """python -c 'login(token="<abc>"); train()'""",
    ],
)
def test_only_the_secret_goes(command):
    marked = shlex.split(command)
    arguments = [word.replace("<", "").replace(">", "") for word in marked]
    parts = " ".join(marked).replace(">", "<").split("<")
    assert mask_arguments(arguments) == MASK.join(parts[::2])


@pytest.mark.parametrize(
    "command",
    [
        "vllm serve m --max-tokens 4096 --tokenizer x --tokenizer-mode auto --num-tokens 10B",
        "serve --max-num-batched-tokens=8192 --ssl-keyfile k --ssl-key /etc/tls.pem --auth none",
        "train --eos-token '</s>' --pad_token_id 0 --bos_token BOS --user-token '<|user|>'",
        "train --key-dim 64 --token-file path --num_key_value_heads 8 --tokens 4096 --sig 0.5",
        "train --input_key prompt --chosen_key chosen --json-keys text data.reward_fn_key=source",
        "train --use_auth_token True --use_auth_token data --password-stdin x --api-key-env NAME",
        "train --forward-pass fused --pass-at-k 8 --bypass cache --author ana --keyframes 3",
        "train --placeholder_token cat --token-drop-policy probs --max_token 512",
        "env MAX_TOKENS=512 TOKENIZERS_PARALLELISM=false PWD=/data HF_TOKEN_PATH=/a/token train",
        "env GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp.json SSH_AUTH_SOCK=/tmp/a train hf_transfer",
        "train --revision 0e9e39f249a16976918f6564b8830bc894c89659 task-classification-large-v2",
        "deepspeed --world_info=eyJsb2NhbGhvc3QiOiBbMCwgMV19 --init tcp://node1:29500",
        "docker run -u 1000:1000 -e HF_TOKEN -v /secret:/secret -p 80:80 a:1@sha256:0123",
        "run docker://ubuntu:22.04@sha256:01 http://node1:8000/a@b ssh://git@example.com/a",
        "perf_analyzer -u localhost:8001 hf://datasets/a/b@main",
        "python -u -c 'if token == 1: print(tokens[0], keys)'",
    ],
)
def test_what_only_looks_like_a_secret_stays(command):
    arguments = shlex.split(command)
    assert mask_arguments(arguments) == " ".join(arguments)
    assert mask_command(command) == command


@pytest.mark.parametrize("form", ["--token {}", "https://ana:{}@db", "hf_{}", '{{"key": "{}"}}'])
def test_a_secret_across_the_cut_is_masked_whole(form):
    for room in range(0, 60, 7):
        arguments = ["x" * (MAX_TEXT_CHARS - room), form.format(MARK * 12), "y" * (2 << 20)]
        for masked in (mask_arguments(arguments), mask_command(" ".join(arguments))):
            assert MARK[0] not in masked
            assert masked.endswith("...")
            assert len(masked) <= MAX_TEXT_CHARS + 3


@pytest.mark.parametrize(
    "piece", ["key", "token=", "eos_token=", '"key":"', "://a:", "a:", "eyJ-", "curl ", "\\", " "]
)
def test_repetition_does_not_stall_the_search(piece):
    """A pattern that went over the text again for each piece would not end within the timeout."""
    text = "--token " + piece * (100_000 // len(piece)) + "\n hf_" + "a" * 34
    assert max(end for _, end in find_secrets(text)) == len(text)


PIECES = ["--token", "key", "=", ":", " ", "'", '"', "\\", "\n", "\x1f", "-c", "://", "@", "[", "a"]


@given(st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=2)).map("".join)))
def test_any_arguments_give_safe_text(arguments):
    assert mask_arguments(arguments).isprintable()
    assert mask_command(" ".join(arguments)).isprintable()
