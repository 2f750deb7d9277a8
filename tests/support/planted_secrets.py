"""The ways in which people put a secret on a command line."""

import json
import random
import shlex
import string

ALNUM = string.ascii_letters + string.digits
MARK = "ZQJ"  # at both ends of every planted secret, so that a part of one is found too

# Each is a command, in which SECRET stands for a value with any characters.
ANY_VALUE = [
    *(f"serve {option} SECRET -v" for option in ("--hf-token", "--token", "--db_password", "-key")),
    *(f"serve {option}=SECRET -v" for option in ("--api-key", "--ServerApp.token", "--apiKey")),
    *(f"env {name}=SECRET train" for name in ("KEY", "HF_TOKEN", "PGPASSWORD", "MY_SERVICE_KEY")),
    *(f"train {name}=SECRET lr=1" for name in ("wandb.api_key", "+hub.token", "++db.pass")),
    "docker run --env=AWS_SESSION_TOKEN=SECRET image",
    "curl -s https://example.com -u ana:SECRET",
    "curl --user=ana:SECRET https://example.com",
    "sshpass -p SECRET ssh -p 22 node1",
    "sshpass -pSECRET ssh node1",
    "wandb login SECRET",
    "wandb login --relogin --host https://example.com SECRET",
    "docker login -u ana -p SECRET example.com",
    "mysql -h db -pSECRET runs",
    "mariadb -pSECRET runs",
    "ngrok config add-authtoken SECRET",
    "redis-cli -h db -a SECRET ping",
    "aws configure set aws_secret_access_key SECRET",
]
# And in these, for letters and digits.
PLAIN_VALUE = [
    "train --store postgresql://ana:SECRET@db:5432/runs",
    "train --store=redis://:SECRET@db",
    "train s3://id:SECRET/SECRET@bucket/data",
    "train mongodb://ana@example.com:SECRET@SECRET@db/runs",
    "pip install git+https://SECRET@example.com/a/b",
    "train --proxy ana:SECRET@proxy:3128",
    "train 'https://example.com/a?v=1&token=SECRET&b=2'",
    "train 'https://example.com/a?sv=1&sig=SECRET%3D'",
    "train 'https://example.com/a?X-Amz-Credential=SECRET%2Fs3&X-Amz-Signature=SECRET'",
    "train --notify https://hooks.slack.com/services/T0/B0/SECRET",
    "train --notify https://discord.com/api/webhooks/1/SECRET",
    "train 'Server=db;Password=SECRET;Database=runs'",
    "lm_eval --model_args pretrained=m,api_key=SECRET,dtype=half",
    "srun --export=ALL,WANDB_API_KEY=SECRET,A=1 train",
    "curl -H 'Authorization: Bearer SECRET' example.com",
    "curl -H 'authorization: Basic SECRET==' example.com",
    "curl -H 'X-Api-Key: SECRET' example.com",
    "curl -H 'Cookie: a=SECRET; b=SECRET' example.com",
    "train --header 'Bearer SECRET'",
    "vllm serve m --api-key SECRET SECRET0123456789 --port 1",
    "train --config '{api_key: SECRET, lr: 1}'",
    """train --config '{"api_keys": ["SECRET", "SECRET"]}'""",
    "train '-----BEGIN RSA PRIVATE KEY-----\nSECRET\nSECRET\n-----END RSA PRIVATE KEY-----'",
    *(f"train {shape}SECRET0123456789" for shape in ("hf_", "sk-", "sk-proj-", "ghp_", "xoxb-")),
    "train eyJSECRET.eyJSECRET.SECRET",
    f"train AKIA{MARK}0123456789{MARK}",
]
# Each puts a value with any characters into one argument.
CODE = [
    lambda value: ["serve", "--config", json.dumps({"a": {"password": value}, "lr": 1})],
    lambda value: ["serve", json.dumps({"hfToken": value, "a": 1}, separators=(",", ":"))],
    lambda value: ["python", "-c", f"import hub\nhub.login(token={value!r})\ntrain()"],
    lambda value: ["python", "-c", f"os.environ['HF_TOKEN'] = {value!r}; train()"],
    lambda value: ["python", "-c", f"os.environ.setdefault('WANDB_API_KEY', {value!r})"],
    lambda value: ["python", "-c", f"run({['serve', '--api-key', value]!r})"],
]


def draw_secret(rng: random.Random, alphabet: str = ALNUM) -> str:
    return MARK + "".join(rng.choices(alphabet, k=rng.randint(6, 30))) + MARK


def plant(rng: random.Random, alphabet: str = ALNUM) -> list[list[str]]:
    """A command of each form, as its arguments. The alphabet is for those that take any value."""

    def fill(form: str, alphabet: str) -> list[str]:
        return [word.replace("SECRET", draw_secret(rng, alphabet)) for word in shlex.split(form)]

    commands = [fill(form, alphabet) for form in ANY_VALUE]
    commands += [fill(form, ALNUM) for form in PLAIN_VALUE]
    return commands + [form(draw_secret(rng, alphabet)) for form in CODE]
