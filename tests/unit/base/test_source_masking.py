"""Masking the secrets in a line of source."""

import random
import shlex
import string

import pytest

from gputop.base.masking import MASK
from gputop.base.source_masking import mask_source
from tests.support.planted_secrets import ALNUM, MARK, draw_secret, plant

HARMLESS = [
    "key = self.k_proj(x)",
    "token = logits.argmax(-1).item()",
    'loss = model(batch["input_ids"], token=token, key=key).loss',
    'ids = tokenizer("text", return_tensors="pt")',
    'key = rearrange(key, "b n (h d) -> b h n d", h=12)',
    "key = key.transpose(1, 2)[:, :128] * 0.125",
    "key = jax.random.PRNGKey(42)",
    'token = batch["input_ids"].to("cuda")',
    'token = ids.to(device="cuda")',
    'best = top(runs, sort_key="loss", eos_token="</s>", max_tokens=512)',
    'if key == "loss": total += out["loss"].item()',
    'api_key = os.environ["OPENAI_API_KEY"]',
    'api_key = os.getenv("OPENAI_API_KEY")',
    'headers = {"Accept": f"Bearer {token}"}',
    "out = attend(n // 2, key=key)  # don't copy",
    "sort<<<1'000, 256>>>(key, token);  // by key",
    'password = ""',
]
# In each, SECRET stands for a string literal.
FORMS = [
    "API_KEY: str = SECRET",
    "self.password: Optional[str] = SECRET",
    'os.environ["HF_TOKEN"] = SECRET',
    'token = os.getenv("HF_TOKEN", SECRET)',
    'login(os.getenv("HF_TOKEN", default=SECRET))',
    'login(os.getenv("HF_TOKEN") or SECRET)',
    'connect(config.get("password", SECRET))',
    "token = args.token or SECRET",
    "load(name, token=SECRET).cuda()",
    'post(url, json={"user": "ana", "api_key": SECRET})',
    "api_keys = [SECRET, SECRET]",
    'get(url, auth=("ana", SECRET))',
    "password = SECRET + SECRET",
    "secret_key = SecretStr(SECRET)",
    "if password == SECRET:",
    'parser.add_argument("--api-key", type=str, default=SECRET)',
    "train()  # don't forget API_KEY: str = SECRET",
    "static const char password[32] = SECRET;",
    "std::string api_key{SECRET};",
    "#define API_KEY SECRET",
    'setenv("HF_TOKEN", SECRET, 1);',
]


@pytest.mark.parametrize("line", HARMLESS)
def test_code_is_left_alone(line):
    assert mask_source(line) == line


@pytest.mark.parametrize(
    "line",
    [
        'API_KEY: str = "X"',
        'os.getenv("HF_TOKEN", "X")',
        "connect(password=X, port=5432)",
        'connect("redis://ana:X@db", 3)',
        'run(["serve", "--api-key", "X", "-v"])',
        "step()  # password: X",
        "step();  // token=X",
        'password = """X',
    ],
)
def test_only_the_secret_is_masked(line):
    assert mask_source(line.replace("X", "734129")) == line.replace("X", MASK)


@pytest.mark.parametrize("seed", range(10))
def test_no_planted_secret_is_left(seed):
    rng = random.Random(seed)
    alphabet = ALNUM + string.punctuation + " "
    lines = [form.replace("SECRET", repr(draw_secret(rng, alphabet))) for form in FORMS]
    for command in plant(rng):
        script = shlex.join(command)
        lines += [f"run({command!r})", f"os.system({script!r})", f"step()  # {script}"]
    for line in lines:
        masked = mask_source(line)
        assert MARK not in masked, line
        assert mask_source(masked) == masked, line
