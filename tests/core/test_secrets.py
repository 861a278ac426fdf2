"""What counts as a secret."""

import pytest

from dsh.core.secrets import in_any_text, in_setting, in_settings_file

X = "Xk29fjs83Hq"
KEY_LINE = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZW"


@pytest.mark.parametrize(
    "text",
    [
        f"./.env:3:DB_PASSWORD={X}",
        f"export STRIPE_KEY='{X}'",
        f"aws_secret_access_key = {X}",
        f'{{"clientSecret":"{X}"}}',
        f'{{\\"password\\": \\"{X}\\"}}',
        f"  password: {X} # rotate",
        f"os.environ['API_TOKEN'] = '{X}'",
        f"connect(password='{X}')",
        f"Server=db;Password={X};",
        f"mysql --password {X} app",
        f"redis://:{X}@cache:6379",
        f"https://{X}@example.invalid/repo.git",
        f"https://example.invalid/?a=1&api_key={X}&b=2",
        f"Authorization: Bearer {X}",
        f"machine example.invalid login me password {X}",
        f'API_TOKEN: str = "{X}"',
        f'const API_TOKEN: &\'static str = "{X}";',
        f'var apiToken string = "{X}"',
        f'apiToken := []byte("{X}")',
        f"ENV API_TOKEN {X}",
        f"define('DB_PASSWORD', '{X}');",
        f'os.environ.get("API_TOKEN", "{X}")',
        f"process.env.API_TOKEN || '{X}'",
        f'client.setPassword("{X}")',
        f"CREATE USER app WITH PASSWORD '{X}';",
        f"7\t- name: API_TOKEN\n8\t  value: {X}",
        f'{{"name": "API_TOKEN", "value": "{X}"}}',
        f'variable "db_password" {{\n  type = string\n  default = "{X}"',
        f'<add key="ApiToken" value="{X}" />',
        f"<name>db.password</name>\n<value>{X}</value>",
        f"<key>ApiToken</key>\n<string>{X}</string>",
        f"- value: {X}\n  name: API_TOKEN",
        f'API_TOKEN = """{X}"""',
        f'API_TOKEN = (\n    "{X}"\n)',
        f'const apiToken =\n  "{X}";',
        f"apiToken:\n  {X}\n",
        f"curl -u me:{X} example.invalid",
        f"<password>{X}</password>",
        f"//registry.invalid/:_authToken={X}",
    ],
)
def test_a_made_up_value_after_a_secrets_name(text):
    assert X in {secret.value for secret in in_any_text(text)}


@pytest.mark.parametrize("token", ["ghp_" + X * 3, "sk-proj-" + X * 3, "AKIA" + "J7Q2" * 4])
def test_a_token_is_known_by_its_shape(token):
    assert [secret.value for secret in in_any_text(f"found {token}.")] == [token]


def test_a_uuid_is_random_even_with_few_letters():
    value = "48213907-5521-4083-9172-660318aef245"
    assert [secret.value for secret in in_any_text(f"ENV API_TOKEN {value}")] == [value]


@pytest.mark.parametrize("between", ["\n", "\r\n", "\\n", "\n2\t", "\nkeys/deploy:2:"])
def test_the_lines_of_a_private_key(between):
    lines = ["-----BEGIN OPENSSH PRIVATE KEY-----", KEY_LINE, "-----END OPENSSH PRIVATE KEY-----"]
    assert [secret.value for secret in in_any_text(between.join(lines))] == [KEY_LINE]


@pytest.mark.parametrize(
    "text",
    [
        'password = request.form["password"]',
        "password=self.password1, token=new_token_2",
        "token: OAuth2Token = b64decode(raw123)",
        'SECRET_KEY = "dev"',
        'login(password="newpass456")',
        "TOKEN_MODEL=text-embedding-3-small",
        "PASSWORD_RESET_ROUTE=/api/v1/users",
        'EnvPassStrength = "GOTIFY_PASSSTRENGTH"',
        "Key responsibilities: token synchronization, password strength",
        "**Key characteristics:**",
        "Install it and pass `DefaultAioHttpClient` instead",
        '<xsd:restriction base="xsd:token">\n  <xsd:enumeration value="screen4x3"/>',
        f"- name: API_TOKEN\n  valueFrom: {{}}\n- name: BUILD\n  value: {X}",
        "Authorization: Bearer eyJhbGciOiJIUzI1NiIs...",
        "docker run -u 1000:1000 app",
        "api_key: ${{ secrets.API_KEY_2 }}",
        'cache_key = "user:123:profile"',
        '"jsonwebtoken": "^9.0.2-beta.1"',
        "tests/test_auth.py::test_login_2fa PASSED",
        "src/secrets.py:120:x9f=1",
        "http://user:pass@localhost postgres://app:${PASSWORD}@db",
        'TOKEN_URL = "https://example.invalid/oauth2/v2"',
        "PRIVATE_KEY=/etc/ssl/key2024.pem",
        "commit 3f9c2a71b0de3f9c2a71b0de3f9c2a71b0de3f9c",
    ],
)
def test_code_and_prose_hold_none(text):
    assert list(in_any_text(text)) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SSH_AUTH_SOCK", "/tmp/ssh-Xk29fjs83Hq/agent.1"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcp/key1.json"),
        ("AUTH_BACKEND", "django.contrib.auth2"),
        ("USE_TOKEN", "true"),
        ("sortKey", "created_at"),
    ],
)
def test_a_setting_that_is_only_about_a_secret(name, value):
    assert list(in_setting(name, value)) == []


def test_in_a_settings_file_a_value_goes_to_the_end_of_its_line():
    found = in_settings_file('export DB_PASS=it\'s a;b&c 9  # note\r\nSECRET="two words"\n')
    assert {"it's a;b&c 9", "two words"} <= {secret.value for secret in found}
