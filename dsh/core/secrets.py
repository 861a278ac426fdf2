"""Recognise secrets. Redaction, export and the withholding of variables all use these rules.

The rules depend on the source. In a file of secrets, every value that could be a secret counts. In
settings, any value after a secret's name counts. In other text, only a token of a known shape
counts, or a random value after a secret's name.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

_SECRET_NAME = (
    r"(?i)(secret|passw(or)?d|passphrase|credential|cookie|authorization|(api|private|access)key"
    r"|(^|[_.-])(keys?|token|pass|pw|pat|auth|dsn)([_.-]|$)|token$|[_.-]pwd$)"
)
# A quick filter: every secret's name, in lower case, contains a match of this.
_SIGN = r"secret|pa(?:ss|t(?![a-z]))|credential|cookie|auth|key|token|pw|dsn"
# `tokenUrl` and `apiKeyEnv` are about a secret, and are not one.
_ABOUT = (
    r"(?i)(env|var|ur[il]|endpoint|file|path|dir|name|type|method|limit|budget|count|sock|domain"
    r"|host|user|email|provider|backend|length|ttl|enabled|region|header|scope|issuer|audience"
    r"|algorithm|prefix|version|field|label|pattern|regex|store|helper|model|route|timeout"
    r"|[_.-](port|mode)|(pub|public)_?key)s?$"
)
# Ambiguous names: `key` may be a sort key, and `auth` a method. The value decides.
_VAGUE = r"(?i)(?<!api)(?<!api_)(?<!access_)(?<!private_)(keys?|auth|cookies?|pat|dsn)"
# In a file of secrets, even a number or a path after such a name is taken for a password.
_OUTRIGHT = r"(?i)(passw(or)?d|passphrase|secret|token|(^|[_.])(pass|pwd?|pin|salt|pepper))$"
_TEMPLATE = r"\$[{(]|\{\{.*\}\}$|!env |\[redacted"
_REFERENCE = rf"{_TEMPLATE}|\$[A-Z_]+$|<[\w .-]*>$|\{{\w*\}}$"
# What opens a YAML block, a list or a mapping.
_OPENER = r"[\[{|>][-+\]}]?,?$"
# Placeholders. The last pattern is a JWT as manuals shorten it: its header and an ellipsis.
_PLACEHOLDER = (
    rf"{_REFERENCE}|{_OPENER}|(?i:\$[a-z_]+$|<.*>$|\{{.*\}}$|%[s(]|!env|[*x.]+$)|eyJ\w*\.{{3}}$"
)
_SWITCH = r"(?i)true|false|yes|no|on|off|none|null|\d{0,3}"
_NUMBER = r"0x\w{1,8}|[\^~<>=v]*\d+\.\d+(\.\w+)*([+-][a-z\d.]+)?"
# A call, an attribute, or a name such as `password2` or `OAuth2Token`.
_CODE = (
    r"[*&!@]*[\w.:]*[(\[{<]|\w+(\.[A-Za-z_]{2}\w*)+:?$"
    r"|\w*([Kk]ey|[Tt]oken|[Aa]uth|[Ss]ecret|[Pp]assword)(\d|[A-Z][a-z]+)*:?$"
)
# Random letters are often pronounceable, so a long word must also end as English words do.
_SUFFIX = (
    r"(?i)(ion|ity|itie|ment|ing|ness|ly|ic|[ai]ble|[ae]nce|ive|al|ous|ure|ship|[tsz]e[dr])s?$"
)

# A user name alone is a token in an HTTP URL, but only a login in an SSH one.
_USERINFO = r"(?i)(https?://)[^/\s]*@|(://)[^/\s:@]*:[^/\s]*@"
_URL_PASSWORD = r"://[^/\s:@]{0,256}+:([^/\s]{1,1024})@"
_URL_TOKEN = r"https?://([^/\s:@]{1,1024}+):?(?:x-oauth-basic)?@"
_LOGIN_OPTION = r""" (?:-u|--user) ["']?[^\s:]{1,256}+:([^\s"']{1,1024})"""
_TOKEN = (
    r"(?<![\w-])((?:sk(?!-ecdsa|-ssh)|glpat|xox[abpr]|pypi)-[\w-]{16,}|(?:gh[opsur]|github_pat|hf|npm)_\w{16,}"
    r"|[sr]k_(?:live|test)_\w{16,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|AGE-SECRET-KEY-\w{16,}"
    r"|eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]+)"
    r"|\b(?:Bearer|Basic|(?<=: )basic|(?<=: )bearer) ([\w.~+/=-]{6,})"
    r"|(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{16,})"
)
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"((?>(?:[^-]|-(?!----)){0,16384}))(?:-----END|\Z)"
)
_CERTIFICATE = r"-----BEGIN (?:CERTIFICATE|PUBLIC KEY)-----[\w+/=\s\\]*+(?=-----END)"
_KEY_LINE = r"(?m)(?<![\w+/])(?<!\\)(?:\\n)?([A-Za-z0-9+/]{16,}+={0,2})(?=\s*$|\\[rn]|[\"' ])"

# The syntax between a name and its value. Most languages use one of these forms.
_SEPARATOR = r"""
    (?:\\?["'`]\]?)?
    (?: (?P<field>(?: \W{1,24}?|</\w+>\s*<
                    | [^\w\n]{0,4}\n(?:(?!.{0,160}\bname\b).{0,160}\n){0,2}?[^<\n]{0,160}?\W)
          (?i:value|default)\\?["']?\ *[:=>]\ *               # name: X, then value: x
          | </key>\s*<string>)
      | (?P<wrapped>(?:\ ?=\ ?\(?|:)\r?\n[ \t]+(?=["']|[^\s:=]{1,256}+\r?(?:\n|\Z)))
      | (?P<typed>(?::\ *|\ +|(?=\[))[\w&\[][\w.&*<>\[\]|?'\ ]{0,40}?\ *=\ *)   # X: str = x
      | (?P<sign>[ \t]*(?:=>|<-|(?:[:?+]|\|\|)?=)[ \t]*|\ ?:[ \t]+|:(?=\\?["'])|>(?=[^<\s]+</))
      | (?P<argument>\)?\ *(?:[,(]|\|\||\?\?|\ or\ )\s*(?=\\?["']))            # define('X', 'x')
      | (?P<space>[ \t]+)                                     # ENV X x, --token x
    )
    (?:[\w.:\[\]]{1,40}\((?=["']))?                           # Secret("x")
"""
# An atomic group, since Python before 3.11.5 may mismatch a possessive one.
_VALUE = r"""
    (?: [bru@]?(?:"")?\\?"(?P<double>(?>(?:[^"\\\n]|\\[^"\n]){1,4096}))\\?"
      | [bru]?(?:'')?'(?P<single>[^'\n]{1,4096}+)'
      | `(?P<raw>[^`\s]{1,4096}+)`
      | (?P<bare>(?>(?:[^\s"'`&;,]{1,256}+|[&;,](?![\w.-]{1,40}[=:]|[\s"']|\Z)){1,16}))
    )
"""
_VALUE_FIRST = (
    r"""value["']?: ["']?([^\s"',]{1,4096}+)["']?,?\s++["']?(?:name|key)["']?: ["']?([\w.-]+)"""
)
_QUOTED_LINES = r"""(?m)^(?:export )?([\w.-]++) ?= ?("{3}|'{3}|["'])((?s:.){0,16384}?)\2"""
_LINE = r"""(?m)^[ \t]*+(?:export +)?([\w.-]++)(?: *= *|: +)([^\s"'].*)"""
_INDENTED = r"""(?m)^([ \t]*+(?:- )?)(?=\S)(?:["']?([\w.-]++)["']?(?::(?!\S)| = ))?(.*)"""
_ANY_PAIR = rf"""(?x)(?<![\w.-])(?P<name>[\w.-]{{1,80}}+)["']?\ *(?:=\ *|:[ \t]+|:(?=")){_VALUE}"""
# Files with a syntax of their own. In any other, such as `master.key`, a line is a secret.
_HAS_SYNTAX = (
    r"(?i)\benv|env$|rc\b|vars|tfstate|^id_|(credentials|config)$"
    r"|\.(json|ya?ml|toml|ini|xml|cfg|co?nf|properties|pem)"
)


class Secret(NamedTuple):
    name: str
    value: str


def looks_secret(name: str, value: str = "") -> bool:
    """Whether a variable or config key is named like a secret, or its value holds one."""
    return _is_secret_name(name) or any(in_settings(value))


def without_passwords(text: str) -> str:
    """Return `text` with the credentials removed from every URL."""
    return re.sub(_USERINFO, lambda match: match[1] or match[2], text)


def public(url: str) -> str:
    """Return a URL fit to store: with no login, and no query, which may be a signature."""
    start, mark, fragment = without_passwords(url).partition("#")
    return start.partition("?")[0] + mark + fragment


def shown_location(location: str) -> str:
    """A path as it is, or a URL made public."""
    return public(location) if "://" in location else location


def without_secrets(text: str) -> str:
    """Remove the login and the query from every URL in `text`."""
    return re.sub(r"(://[^\s?#`]*)\?[^\s#`)]*", r"\1", without_passwords(text))


def in_setting(name: str, value: str) -> Iterator[Secret]:
    """Yield the secrets in one variable or config value."""
    value = value.strip()
    if _names_its_value(name, value) and not re.match(r"[\w+]+://", value):
        yield Secret(name, value)
    for inner in in_settings(value):
        yield Secret(name, inner.value) if name.isupper() and is_distinctive(inner.value) else inner


def in_config(value: object, keys: tuple[str, ...] = ()) -> Iterator[Secret]:
    for path, text in config_values(value, keys):
        # A value under a key such as `credentials` is secret, unless its own key says otherwise.
        suspects = path[-1:] if _is_about(path[-1]) else reversed(path)
        name = next((key for key in suspects if _names_its_value(key, text)), path[-1])
        yield from in_setting(name, text)


def config_values(value: object, keys: tuple[str, ...] = ()) -> Iterator[tuple[list[str], str]]:
    """Yield each string and number in a config, with the keys and `--option` that lead to it."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from config_values(each, (*keys, str(name)))
    elif isinstance(value, list):
        flag: tuple[str, ...] = ()
        for each in value:
            yield from config_values(each, (*keys, *flag))
            flag = (each[2:],) if isinstance(each, str) and re.fullmatch(r"--[\w-]+", each) else ()
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield list(keys), str(value)


def in_settings(text: str) -> Iterator[Secret]:
    """Yield the secrets in settings, where any value after a name such as `password:` counts."""
    for secret, is_setting, is_plain in _candidates(text):
        if is_setting or is_plain:
            yield secret


def in_settings_file(text: str) -> Iterator[Secret]:
    """Yield the secrets in a settings file, where an unquoted value runs to the end of its line."""
    for name, value in re.findall(_LINE, text):
        yield from in_setting(name, re.split(r"\s#", value)[0])
    yield from in_settings(text)
    for password in re.findall(r"\blogin\s+\S{1,256}+\s+password\s+(\S+)", text):  # .netrc
        yield Secret("password", password)


def in_secret_file(file_name: str, text: str) -> dict[Secret, bool]:
    """Map each possible secret in a file of secrets to whether it is certainly a secret."""
    text = re.sub(_CERTIFICATE, "", text)  # certificates are public, and also occur in other files
    found = dict.fromkeys(in_settings_file(text), True)
    for secret in _blocks(text):
        found.setdefault(secret, " " not in secret.value and is_random(secret.value))
    pairs = [(name, re.split(r"\s#", value)[0].strip()) for name, value in re.findall(_LINE, text)]
    pairs += [(each["name"], _value(each)) for each in re.finditer(_ANY_PAIR, text)]
    for name, match in _after_secret_names(text):
        if not match["space"] or (name.isupper() and text.startswith("\n", match.end())):
            pairs.append((name.lstrip("-"), _value(match)))
    for name, value in pairs:
        if (is_sure := _certainty(name, value)) is not None:
            found[Secret(name, value)] = is_sure or found.get(Secret(name, value), False)
    named = {secret.value for secret in found}
    lines = [] if re.search(_HAS_SYNTAX, file_name) else text.strip().splitlines()
    for line in (each.strip() for each in lines if not re.fullmatch(_SWITCH, each.strip())):
        is_structure = re.match(r"[#;]|\[.*\]$|-----|\W*$|.*:$|\S+ ?(:| =) |\w+=[^=]", line)
        if (len(lines) == 1 and not any(in_settings(line))) or not is_structure:
            last_field = line.rpartition(":")[2] if line.count(":") >= 4 else line  # .pgpass
            found |= {Secret(file_name, x): True for x in (line, last_field) if x not in named}
    # Random runs that are still unnamed: a list's items, a comment, a key in a URL's path.
    named = {run for each in found for run in re.findall(r"[\w+-]{16,}", each.value)}
    for run in re.findall(r"[\w+-]{16,}+(?![\"']? *[:=][^=\n])", text):
        if run not in named and is_random(run):
            found[Secret(file_name, run)] = True
    return found


def _certainty(name: str, value: str) -> bool | None:
    """Judge a value in a file of secrets: True if secret, False if it may be, None if it is not."""
    is_pin = re.fullmatch(r"\d{3}", value)
    is_switch = re.fullmatch(_SWITCH, value) and not is_pin
    if is_switch or _is_about(name) or re.match(rf"{_TEMPLATE}|{_OPENER}|[\w+]+://", value):
        return None
    if is_pin or re.match(_REFERENCE, value) or _is_path(value):
        return False if re.search(_OUTRIGHT, _words(name)) else None
    if _is_secret_name(name) and not _is_vague(name):
        return True
    if " " not in value and _looks_like_password(value):
        is_id = re.search(r"(?i)(^|[_.])(ids?|arn|lineage)$", _words(name))
        return len(value) >= 12 and not is_id and is_random(value)
    return False if re.search(rf"{_OUTRIGHT}|_key$", _words(name)) else None


def _blocks(text: str) -> Iterator[Secret]:
    """Yield each line of a private key, and of a quoted or indented block after a secret's name."""
    for match in _matches("PRIVATE KEY", _PRIVATE_KEY, text):
        lines = re.findall(r"(?m)^[ \t]*+([\w+/=]{4,}+)\r?$", match[1])
        yield from (Secret("private-key", line) for line in lines)
    for name, _, quoted in re.findall(_QUOTED_LINES, text):
        if "\n" in quoted and _is_secret_name(name) and not _is_about(name):
            lines = re.findall(r"(?m)^[ \t]*+(?!-----)(.*\S)", quoted)
            yield from (Secret(name, line) for line in lines)
    parent, depth = "", 0
    for indent, name, rest in re.findall(_INDENTED, text):
        value = rest.strip().removesuffix(",").strip("\"'")
        if parent and len(indent) > depth:
            is_skipped = re.match(rf"#|-----|\W*$|{_TEMPLATE}|[\w+]+://", value) or _is_path(value)
            if not (is_skipped or _is_about(name) or re.fullmatch(_SWITCH, value)):
                yield Secret(name or parent, re.split(r"\s#", value)[0])
        else:
            is_parent = _is_secret_name(name) and not _is_about(name)
            parent = name if is_parent and re.match(f"$|{_OPENER}", value) else ""
            depth = len(indent)


def in_any_text(text: str) -> Iterator[Secret]:
    """Yield the secrets in text that may be code or prose, where `password = other` holds none."""
    return (secret for secret, _, is_plain in _candidates(text) if is_plain)


def is_distinctive(value: str) -> bool:
    """Whether a value can be hidden everywhere. Hiding `postgres` or `123456` would garble text."""
    if value.isdecimal():
        return len(value) >= 10
    is_ordinary = len(value) <= 17 and _is_words(value) and _changes(value) <= 2
    return len(value) >= 6 and not is_ordinary


def is_random(value: str) -> bool:
    """Whether a value looks generated: many short pieces, or one long unpronounceable piece."""
    pieces = _pieces(value := value[:256])
    if len(set(value)) < 4 or re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value):
        return False
    if re.fullmatch(r"[\da-f]{8}(-?[\da-f]{4}){6,}", value):  # a UUID may have long runs of digits
        return True
    if any(len(piece) >= max(8, len(value) * 0.6) and not _is_word(piece) for piece in pieces):
        return True
    if value.isalpha() and len(value) >= 4 * len(pieces):  # DefaultHttpClient
        return False
    short = sum(len(x) <= 2 or x.isdecimal() or not re.search("(?i)[aeiouy]", x) for x in pieces)
    return _changes(value) >= max(3, len(value) / 7) and short >= len(pieces) / 4


def _candidates(text: str) -> Iterator[tuple[Secret, bool, bool]]:
    """Yield `(candidate, is a secret in settings, is a secret in any text)`."""
    for name, match in _after_secret_names(text):
        value, kind = _value(match), match.lastgroup
        if _names_its_value(name, value):
            following = text[match.end() : match.end() + 32]
            is_prose = kind == "bare" and re.match(r" [a-z]+\b(?!=)", following)
            is_setting = not is_prose and bool(match["sign"] or name.startswith("--"))
            is_literal = kind != "bare" or (name.isupper() and match["sign"] == "=")
            is_plain = _is_generated(name, value, is_literal)
            yield Secret(name.lstrip("-_."), value), is_setting, is_plain
    for value, name in re.findall(_VALUE_FIRST, text):
        if _names_its_value(name, value):
            yield Secret(name, value), False, _is_generated(name, value, False)
    for password in re.findall(_LOGIN_OPTION, text):
        if _names_its_value("password", password):
            yield Secret("password", password), False, _is_generated("password", password, True)
    for match in _matches("@", _URL_PASSWORD, text):
        if not re.match(_PLACEHOLDER, password := match[1]):
            yield (
                Secret("password", password),
                True,
                len(password) >= 8 and _looks_like_password(password),
            )
    for match in (*_matches("@", _URL_TOKEN, text), *re.finditer(_TOKEN, text)):
        token = match[match.lastindex or 0]
        if not (_is_words(token) or re.match(_PLACEHOLDER, token)):
            yield Secret("token", token), True, is_random(token) or len(token) >= 20
    for match in _matches("PRIVATE KEY", _PRIVATE_KEY, text):
        lines = filter(is_random, re.findall(_KEY_LINE, match[1]))
        yield from ((Secret("private-key", line), True, True) for line in lines)


def _after_secret_names(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    done = 0
    # Unlike `lower` alone, this keeps the length.
    for sign in re.finditer(_SIGN, text.encode("ascii", "replace").lower().decode()):
        if (at := sign.start()) < done:
            continue
        name_end, pair = _patterns()
        before, after = name_end.match(text[max(at - 80, 0) : at][::-1]), name_end.match(text, at)
        assert before and after
        name, done = before[0][::-1] + after[0], after.end()
        if _is_secret_name(name) and (match := pair.match(text, done)):
            yield name, match
            # A short value may contain the next pair. Scanning long values again would be
            # quadratic.
            done = match.end() if len(match["bare"] or "") > 256 else done


def _value(match: re.Match[str]) -> str:
    value = match[str(match.lastgroup)]
    return value.partition("</")[0].rstrip("}])") if match.lastgroup == "bare" else value


@lru_cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Compile the patterns on first use, since many runs never see a secret's name."""
    return re.compile(r"[\w.-]*"), re.compile(_SEPARATOR + _VALUE, re.VERBOSE)


def _matches(sign: str, pattern: str, text: str) -> Iterable[re.Match[str]]:
    """Match only if `text` contains `sign`: that test is far quicker than compiling `pattern`."""
    return re.finditer(pattern, text) if sign in text else ()


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name)


@lru_cache(4096)
def _is_secret_name(name: str) -> bool:
    return len(name) <= 160 and re.search(_SECRET_NAME, _words(name)) is not None


@lru_cache(4096)
def _is_about(name: str) -> bool:
    return re.search(_ABOUT, _words(name)) is not None


@lru_cache(4096)
def _is_vague(name: str) -> bool:
    return not _is_secret_name(re.sub(_VAGUE, "", _words(name)))


def _names_its_value(name: str, value: str) -> bool:
    """Whether `name` says that `value` itself is a secret, and `value` could be one."""
    if not _is_secret_name(name) or _is_about(name) or re.fullmatch(_SWITCH, value):
        return False
    if re.match(_PLACEHOLDER, value) or _is_path(value):
        return False
    if re.fullmatch(_NUMBER, value) and not re.search(r"[a-z][A-Z]|[A-Z][a-z]", value):
        return False
    return not (_is_vague(name) and _is_words(value))


def _is_generated(name: str, value: str, is_literal: bool) -> bool:
    """Whether a value is random, and not a word, a sentence or (unless `is_literal`) code."""
    shortest = 16 if _is_vague(name) and not (is_literal and name.isupper()) else 8
    if len(value) < shortest or re.search(r"\s|\\[dswx]|://|\{\w*\}", value):
        return False
    if not is_literal and re.match(_CODE, value):
        return False
    return is_distinctive(value) and is_random(value)


def _looks_like_password(value: str) -> bool:
    """Whether a value may be a password, such as `Summer2024!`, unlike `us-east-1` or an IP."""
    mixed = re.search(r"[A-Za-z]{3}\d|\d[A-Za-z]{3}|\w[!#$%^&*?]", value)
    return len(value) >= 6 and (mixed is not None or is_random(value))


def _pieces(value: str) -> list[str]:
    return re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", value)


def _is_word(piece: str) -> bool:
    if len(piece) < 8:
        return piece.isalpha()
    vowels = len(re.findall(r"(?i)[aeiouy]", piece))
    unspeakable = re.search(r"(?i)[^aeiouy]{6}|[jqxz].*[jqxz]|q[^ul]", piece)
    is_short = len(piece) <= 14 or (len(piece) <= 22 and re.search(_SUFFIX, piece) is not None)
    return is_short and vowels >= len(piece) // 5 and not unspeakable


def _is_words(value: str) -> bool:
    return re.fullmatch(r"[A-Za-z_. -]+", value) is not None and not is_random(value)


def _changes(value: str) -> int:
    """Count a value's switches between digits, upper case, lower case and password symbols."""
    return len(_pieces(value)) - len(re.findall(r"[A-Za-z0-9!#$%^&*@]+", value))


def _is_path(value: str) -> bool:
    top = re.match(r"/[^/\0]+(?=/)", value)
    is_route = re.fullmatch(r"(/[a-z][a-z_-]*\d?)++/?", value)
    return value.startswith(("./", "../", "~/")) or bool(
        is_route or (top and os.path.isdir(top[0]))
    )
