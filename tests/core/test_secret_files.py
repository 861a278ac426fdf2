import os
import random
import re

import pytest

from dsh import is_private_key, is_secret_file
from dsh.builtin.sandbox.protected.walk import Walker
from dsh.core import secret_files

SECRET = """
    .env .env~ .env.bak .env.sh .env.local .env.production.local .ENV #.env# .envrc
    prod.env prod.env.bak
    app/.env.2 .flaskenv .dev.vars secrets.yml secrets.prod.yml secrets.yml.orig app-secrets.yaml
    .secrets db.secret prod.tfvars prod.auto.tfvars.json terraform.tfstate terraform.tfstate.backup
    terraform.tfstate.1712.backup secrets/db.txt secrets/db_password deploy/secrets/prod/api.json
    .secrets/token config/master.key config/credentials/production.key id_rsa id_ed25519_work
    id_rsa.old ssh_host_rsa_key server.pem privkey.pem ca-key.pem example.com.key tls.key a.p12
    a.pfx release.jks debug.keystore AuthKey_1.p8 putty.ppk vault.kdbx .npmrc .pypirc .netrc _netrc
    .pgpass .htpasswd .s3cfg .boto .my.cnf credentials credentials.json client_secret_1.json
    .git-credentials .vault-token kubeconfig service-account.json key.properties .aws/config
"""
ORDINARY = """
    .env.example .env.sample .env.local.template example.env .env.dist secrets.example.yml
    terraform.tfvars.example secrets.schema.json env.py .env.d.ts environment.yml secrets.py
    secrets.md credentials.go secrets/__init__.py src/secrets/store.ts secrets/README.md
    secrets/.gitkeep secrets/package.json secrets/db.txt.example secrets/ca.crt id_rsa.pub
    id_generator.py id_map.json cert.pem fullchain.pem cacert.pem ca-bundle.pem public.pem
    jwt_public.key server.crt main.tf keys.json keyboard.txt secretary.txt package.json
    /home/me/secrets/project/data.json /home/me/secrets/data.json
"""
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n-----END OPENSSH PRIVATE KEY-----\n"
CERTIFICATE = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"


def test_files_of_secrets_are_known_by_name_and_place():
    assert [path for path in SECRET.split() if not is_secret_file(path)] == []
    assert [path for path in ORDINARY.split() if is_secret_file(path)] == []


@pytest.mark.parametrize(
    ("name", "text", "is_key"),
    [
        ("anything", KEY, True),
        ("saved.txt", "\ufeff" + KEY.replace("\n", "\r\n"), True),
        ("cert.pem", CERTIFICATE + KEY, True),
        ("cert.pem", CERTIFICATE, False),
        ("test_keys.py", f'KEY = """\n{KEY}"""', False),
    ],
)
def test_a_private_key_is_known_by_its_header(tmp_path, name, text, is_key):
    (tmp_path / name).write_bytes(text.encode())
    assert is_private_key(tmp_path / name) is is_key


def test_what_is_no_regular_file_is_no_key_and_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert not any(map(is_private_key, (tmp_path, tmp_path / "pipe", tmp_path / "absent")))


def test_the_walk_judges_places_from_the_workspace(tmp_path):
    top = tmp_path / "secrets" / "project"
    (top / "secrets").mkdir(parents=True)
    for name, text in {"data.json": "", "secrets/db.txt": "", "deploy_key": KEY, "x": KEY}.items():
        (top / name).write_text(text)
    listings = list(Walker(top).own_directories())
    found = {path for each in listings for path in each.secret_files if path.is_file()}
    assert found == {top / "deploy_key", top / "secrets/db.txt"}
    assert listings[0].private_keys == [top / "deploy_key", top / "x"]


@pytest.mark.parametrize("directory", ["", "src", "deploy/Secrets"])
def test_a_directory_is_judged_as_its_files_are(directory):
    for name in f"{SECRET} {ORDINARY} .ENV".split():
        names = ["main.py", os.path.basename(name)]
        expected = [x for x in names if is_secret_file(os.path.join(directory, x))]
        assert secret_files.secret_files_among(directory, names) == expected


def test_the_quick_filter_drops_no_name_that_the_full_pattern_takes(monkeypatch):
    words = re.findall(r"[a-z\d]+", f"{secret_files._SECRET_NAME} {SECRET} {ORDINARY}")
    rng, joints = random.Random(0), ["", ".", ".", "_", "-"]
    names = [joint + word for joint in (".", "_", "a.") for word in words]
    for _ in range(20_000):
        names.append("".join(rng.choice(joints) + x for x in rng.sample(words, rng.randint(1, 3))))
    filtered = list(filter(is_secret_file, names))
    monkeypatch.setattr(secret_files, "_SIGN", re.compile(""))
    assert len(filtered) > 1000 and filtered == list(filter(is_secret_file, names))
