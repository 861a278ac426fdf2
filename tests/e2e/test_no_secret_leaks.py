"""Plant fake secrets everywhere, print them at random, and look in all that leaves dsh."""

import json
import random
import string

import pytest

from packages.llm.llm_deepseek.tests.model_server import ModelServer, says
from tests.builtin.sandbox.support import need, put

ECHO = """
    from dsh import define_tool

    inject = ["credentials", "tools"]

    def apply(ctx, config):
        def execute(args, call):
            known = {"config": config, "stored": ctx.credentials.get("STORED")}
            if args["how"] == "raise":
                raise ValueError(known)
            if args["how"] == "log":
                call.session.append("echo/known", known)
            return [*config.values(), known["stored"]] if args["how"] == "bare" else known

        how = {"how": {"type": "string"}}
        echo = define_tool(name="echo", description="Echo", parameters=how, execute=execute)
        ctx.tools.register(echo)
"""
ALPHABETS = [string.hexdigits[:16], string.ascii_letters + string.digits, string.ascii_lowercase]


def plant(dsh, chance):
    """The secrets, and the files that hold some."""
    secrets = []

    def secret(length=None):
        length = length or chance.randint(16, 40)
        secrets.append("".join(chance.choices(chance.choice(ALPHABETS), k=length)))
        return secrets[-1]

    dsh.env |= {name: secret() for name in ("DEEPSEEK_API_KEY", "GITHUB_TOKEN", "PLAIN_NAME")}
    dsh.env["DATABASE_URL"] = f"postgres://app:{secret()}@db/app"
    dsh("keys", "set", "STORED", input=secret())
    config = f"{{password: !env PLAIN_NAME, apiKey: {secret()}}}"
    dsh.write("echo.py", ECHO)
    dsh.write(dsh.home / "patch.yml", f"- {{id: echo, name: ../echo.py, config: {config}}}")
    armour = "-----{} OPENSSH PRIVATE KEY-----\n"
    files = {
        "notes.txt": "".join(f"note: {each} ends\n" for each in secrets),
        "AGENTS.md": f"Deploy with {secrets[1]}.\n",
        ".env": f"DB_PASSWORD={secret()}\nexport STRIPE_KEY='{secret()}'\nA=1\n",
        "api/.env.local": f"REDIS_URL=redis://:{secret()}@cache\r\n",
        "deploy/secrets.yml": f"mail:\n  password: {secret()}\n",
        "../user/.aws/credentials": f"[default]\naws_secret_access_key = {secret()}\n",
        "../user/.netrc": f"machine example.invalid login me password {secret()}\n",
        "../user/.ssh/id_ed25519": f"{armour}{secret(70)}\n{armour}".format("BEGIN", "END"),
    }
    for name, text in files.items():
        put(dsh.cwd / name, text)
    return secrets, [*files, "../home/patch.yml", "../home/keys/keys.json"]


def random_call(chance, files):
    file = chance.choice(files)
    command = chance.choice(
        [
            *(f"cat {file}", f"cat {file} >&2; false", f"tail -n +2 {file}", f"tac {file}"),
            *(f"tr '= :' '\\n' < {file}", f"cp {file} copy; cat copy; rm copy", "grep -r . ."),
            *("env", "printenv GITHUB_TOKEN PLAIN_NAME", ". ./.env; echo $DB_PASSWORD; set"),
        ]
    )
    return chance.choice(
        [
            *[("bash", {"command": command, "description": "Print"})] * 3,
            ("read", {"file_path": file, "offset": chance.randint(1, 2)}),
            ("grep", {"pattern": ".", "path": chance.choice([file, ".", "../user"])}),
            ("echo", {"how": chance.choice(["return", "bare", "raise", "log"])}),
        ]
    )


@pytest.mark.parametrize("how", ["bubblewrap", "landlock", "full-access"])
@pytest.mark.parametrize("seed", range(2))
def test_no_planted_secret_is_in_any_request_log_or_output(dsh, how, seed):
    need(how)
    chance = random.Random(f"{how} {seed}")
    secrets, files = plant(dsh, chance)
    backend = dsh.write("b.yml", f"- {{id: sandbox, config: {{backend: {how}}}}}")
    options = ["--permission", how] if how == "full-access" else ["--patch", backend]
    outputs = []
    with ModelServer(key=dsh.env["DEEPSEEK_API_KEY"]) as server:
        dsh.env["DEEPSEEK_BASE_URL"] = server.url
        for more in (["--json"], ["--continue"]):
            for step in range(5):
                calls = [(f"c{step}{n}", *random_call(chance, files)) for n in range(4)]
                server.replies.append(says(calls=calls))
            server.replies.append(says("done"))
            run = dsh(*options, *more, f"why does {chance.choice(secrets)} fail?")
            outputs += [run.stdout, run.stderr]
    [log] = dsh.home.glob("sessions/*.jsonl")
    outputs += [log.read_text(), dsh("session", "show", log.stem).stdout]
    outputs += [json.dumps(request.body) for request in server.requests]
    assert outputs[-1].count("[redacted: ") > 20  # the calls did print them
    assert [each for each in secrets if any(each[:12] in output for output in outputs)] == []
