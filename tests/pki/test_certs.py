"""The `certs` commands, each run in the folder of the party that would run it."""

import re
import shutil
import stat
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from Crypto.IO import PEM
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given
from hypothesis import strategies as st

from builders import small_plan, write_plan
from neurofed.cli import certs as commands
from neurofed.errors import NeurofedError
from neurofed.pki import certificates
from neurofed.pki.certificates import read_certificates, self_signed, subject
from neurofed.pki.holders import Holder
from neurofed.pki.keys import PBKDF2_ITERATIONS, as_fingerprint, fingerprint, new_key, read_key
from neurofed.pki.trust import verify, verify_installed
from neurofed.settings.site_lists import listed_sites

PASSPHRASE = "correct horse battery"


@pytest.fixture
def certs(tmp_path, monkeypatch):
    def command(where, *arguments, succeeds=True, passphrase=PASSPHRASE, typed=None):
        (tmp_path / where).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / where)
        env = {"NEUROFED_CA_PASSPHRASE": passphrase}
        done = CliRunner().invoke(commands, [*map(str, arguments)], typed, env, False)
        assert (done.exit_code == 0) == succeeds, done.output
        return done.output

    write_plan(tmp_path / "admin", small_plan(agg_addr="Agg.Example.org"), {})
    command.authority = printed(command("admin", "create-ca"))
    return command


def printed(output):
    return re.search("Fingerprint: (.*)", output)[1]


def enrol(certs, name, *options):
    key = printed(certs("site", "request", name))
    certs("admin", "sign", f"../site/col_{name}.csr", name, *options, typed=f"{key.upper()}\n")
    certs("site", "trust", f"../admin/col_{name}.crt", "--fingerprint", certs.authority)
    certs("site", "install", f"../admin/col_{name}.crt")
    return key


def test_a_sites_key_through_its_whole_life(certs, tmp_path):
    first = enrol(certs, "St.Mary", "--days=3")
    before = verify_installed(Holder("St.Mary"))
    certs("admin", "renew", "St.Mary")
    assert listed_sites() == ["St.Mary"]
    certs("site", "install", "../admin/col_St.Mary.crt")
    after = verify_installed(Holder("St.Mary"))
    assert (after.not_valid_after_utc - before.not_valid_after_utc).days == 362
    assert fingerprint(after) == first

    old_request = shutil.copy("col_St.Mary.csr", tmp_path)
    certs("admin", "revoke", "St.Mary")
    assert "No key of" in certs("admin", "renew", "St.Mary", succeeds=False)
    assert "revoked" in certs(
        "admin", "sign", old_request, "other", "--fingerprint", first, succeeds=False
    )
    certs("site", "request", "St.Mary")
    assert fingerprint(verify_installed(Holder("St.Mary"))) == first
    second = enrol(certs, "St.Mary")
    listed = {line.split()[0]: line.split()[2] for line in certs("admin", "list").splitlines()}
    assert listed == {certs.authority: "until", first: "revoked", second: "until"}

    secrets = [f for f in tmp_path.rglob("*") if f.is_file() and b"PRIVATE KEY" in f.read_bytes()]
    assert sorted(f.name for f in secrets) == ["authority.key", "col_St.Mary.key"]
    assert {stat.S_IMODE(file.stat().st_mode) for file in secrets} == {0o600}


def test_the_authority_is_locked_and_never_replaced(certs):
    key = Path("cert/authority/authority.key")
    content = key.read_bytes()
    assert "never replaced" in certs("admin", "create-ca", succeeds=False)
    assert key.read_bytes() == content
    with pytest.raises(NeurofedError, match="no unencrypted key"):
        read_key(key)
    made = printed(certs("admin", "request", "--aggregator"))
    signing = ["sign", "agg_agg.example.org.csr", "--aggregator", "--fingerprint", made]
    assert "does not open" in certs("admin", *signing, passphrase="a guess", succeeds=False)
    assert "at least 12" in certs("other", "create-ca", passphrase="short", succeeds=False)


def test_the_signer_ignores_all_that_a_request_asks_for(certs, tmp_path):
    enrol(certs, "south")
    key = rsa.generate_private_key(65537, 2048)
    greedy = x509.CertificateSigningRequestBuilder(subject("south"))
    greedy = greedy.add_extension(x509.BasicConstraints(True, None), True)
    greedy = greedy.add_extension(
        x509.SubjectAlternativeName([x509.DNSName("agg.example.org")]), False
    )
    (tmp_path / "r").write_bytes(
        greedy.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    )
    certs("admin", "sign", "../r", "north", "--fingerprint", fingerprint(key))
    signed, chain = read_certificates(Path("col_north.crt")), read_certificates(Holder("").chain)
    verify(Holder("north"), signed, chain)
    for pose in (Holder("south"), Holder("agg.example.org", True), Holder("north", True)):
        with pytest.raises(NeurofedError, match=r"wrong name|not for use by a server"):
            verify(pose, signed, chain)
    forged = certificates.issue(Holder("south"), new_key().public_key(), signed[0], key, 9)
    with pytest.raises(NeurofedError, match="foreign authority"):
        verify(Holder("south"), [forged, *signed], chain)
    assert "belongs to north" in certs(
        "admin", "sign", "../r", "west", "--fingerprint", fingerprint(key), succeeds=False
    )


def test_mistakes_are_refused_and_change_nothing(certs, tmp_path):
    key = enrol(certs, "north")
    certs("site", "request", "north")
    output = certs(
        "admin", "sign", "../site/col_north.csr", "north", "--fingerprint", key, succeeds=False
    )
    assert "not the fingerprint" in output
    assert "cannot name a site" in certs("site", "request", "../north", succeeds=False)
    assert "no certificate in PEM" in certs("site", "install", "col_north.csr", succeeds=False)
    assert "not for any key here" in certs("admin", "install", "col_north.crt", succeeds=False)
    assert "protect nothing" in certs("admin", "revoke", "cert/cert_chain.crt", succeeds=False)

    signer = new_key()
    foreign = self_signed("elsewhere", signer, 9)
    public = read_key(tmp_path / "site/cert/client/col_north.key").public_key()
    bundle = [certificates.issue(Holder("north"), public, foreign, signer, 9), foreign]
    certificates.write_certificates(tmp_path / "f.crt", bundle)
    assert "foreign authority" in certs("site", "install", "../f.crt", succeeds=False)
    for confirmed, message in (
        (key, "read it out again"),
        (fingerprint(foreign), "another authority"),
    ):
        assert message in certs(
            "site", "trust", "../f.crt", "--fingerprint", confirmed, succeeds=False
        )
    assert fingerprint(verify_installed(Holder("north"))) == key


@given(st.binary(min_size=16, max_size=16), st.sampled_from(["", " ", ":", "-"]), st.booleans())
def test_a_fingerprint_can_be_typed_in_any_way(digest, separator, upper):
    typed = separator.join(f"{byte:02X}" if upper else f"{byte:02x}" for byte in digest)
    assert as_fingerprint(f" {typed}\n") == digest.hex("-", 2)


def test_the_authoritys_key_is_stretched_and_one_from_release_0_3_is_wrapped_anew(certs):
    path = Path("cert/authority/authority.key")
    assert PBKDF2_ITERATIONS.to_bytes(3, "big") in PEM.decode(path.read_text())[0][:80]
    key = read_key(path, PASSPHRASE)
    weak = serialization.BestAvailableEncryption(PASSPHRASE.encode())
    path.write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, weak)
    )
    enrol(certs, "north")
    path = Path("../admin") / path
    assert PBKDF2_ITERATIONS.to_bytes(3, "big") in PEM.decode(path.read_text())[0][:80]
    assert fingerprint(read_key(path, PASSPHRASE)) == fingerprint(key)


@pytest.mark.parametrize("fault", ["", "path length", "key usage"])
def test_a_chain_is_judged_as_openssl_judges_it(fault):
    def authority(name, key, issuer, signer, length=None, signs=True):
        usage = x509.KeyUsage(True, False, False, False, False, signs, False, False, False)
        start, names = certificates.now() - timedelta(1), (subject(issuer), subject(name))
        builder = x509.CertificateBuilder(*names, key.public_key(), 1, start, start + timedelta(9))
        builder = builder.add_extension(x509.BasicConstraints(True, length), True)
        return builder.add_extension(usage, True).sign(signer, hashes.SHA256())

    top, middle = new_key(), new_key()
    root = authority("root", top, "root", top, 0 if fault == "path length" else None)
    between = authority("between", middle, "root", top, signs=fault != "key usage")
    leaf = certificates.issue(Holder("north"), new_key().public_key(), between, middle, 3)
    with pytest.raises(NeurofedError) if fault else nullcontext():
        verify(Holder("north"), [leaf, between], [root])
