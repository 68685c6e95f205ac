"""Moto's S3 on a free loopback port. It checks signatures, and ends when its input closes.

Prints one line: the port, then the only access key and secret that it accepts.
"""

import io
import json
import logging
import sys
import threading
from collections.abc import Iterable
from typing import Any

from moto import settings
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.iam.models import iam_backends
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server
from werkzeug.wsgi import get_input_stream

BUCKET = "lake"
ALLOW_ALL = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}


def main() -> None:
    s3_backends[DEFAULT_ACCOUNT_ID]["aws"].create_bucket(BUCKET, "us-east-1")
    iam = iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
    iam.create_user("us-east-1", "tester")
    iam.put_user_policy("tester", "all", json.dumps(ALLOW_ALL))
    key = iam.create_access_key("tester")
    settings.INITIAL_NO_AUTH_ACTION_COUNT = 0

    moto = create_backend_app("s3")
    turn = threading.Lock()

    def one_at_a_time(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        """Moto tests a write's condition and then stores it, which S3 does in one step."""
        environ["wsgi.input"] = io.BytesIO(get_input_stream(environ).read())
        # S3 reads a plus in a query as a space before it checks the signature. Moto does not.
        environ["QUERY_STRING"] = environ["QUERY_STRING"].replace("+", "%20")
        with turn:
            return list(moto(environ, start_response))

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = make_server("127.0.0.1", 0, one_at_a_time, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, key.access_key_id, key.secret_access_key, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
