"""Made-up values. Secrets are put together here so that no scanner takes them for real ones."""

RANDOM = "Zq7Rk2Lm9Xw4Tb8Nc3Vd6Hf1Jg5Ps0Ya"

PERSONAL = [
    ("email", "kim@example.org"),
    ("email", "josé.o'neil+x@correo.example.es"),
    ("email", "ｋｉｍ＠example.org"),
    ("email", "kim@exa\u200bmple.org"),
    ("phone", "+44 20 7946 0958"),
    ("phone", "+14155552671"),
    ("phone", "(415) 555-2671"),
    ("phone", "415\u2011555\u20112671"),
    ("phone", "415 555 2671"),
    ("phone", "020 7946 0958"),
    ("card", "4111 1111 1111 1111"),
    ("card", "3782-822463-10005"),
    ("card", "2400000000000002"),
    ("card", "6200000000000000000"),
    ("iban", "DE89 3704 0044 0532 0130 00"),
    ("iban", "gb82west12345698765432"),
    ("ssn", "536-22-8471"),
    ("ssn", "912-70-1234"),
    ("ip", "203.0.113.42"),
    ("ip", "2001:db8::ff00:42:8329"),
]
SECRETS = [
    "sk-" + "proj-" + RANDOM,
    "sk-" + "ant-api03-" + RANDOM,
    "sk_" + "live_" + RANDOM,
    "ghp" + "_" + RANDOM + "abcd",
    "AKIA" + "IOSFODNN7EXAMPLE",
    "xoxb" + "-1234567890-" + RANDOM,
    "AIza" + RANDOM + "abc",
    "eyJ" + "hbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxMjM0In0." + RANDOM,
    "-----BEGIN RSA " + f"PRIVATE KEY-----\n{RANDOM}\n-----END RSA PRIVATE KEY-----",
]
LABELLED_SECRETS = [
    ("The password is ", "hunter2!x", "."),
    ('{"api_key": "', RANDOM, '"}'),
    ("Authorization: Bearer ", RANDOM, "\n"),
    ("postgres://app:", "s3cr3t", "@db/main"),
]
