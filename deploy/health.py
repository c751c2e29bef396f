"""The image's health check."""

import os
import sys
from http.client import HTTPConnection

port = os.environ.get("TREEKILN_PORT", "")
connection = HTTPConnection("127.0.0.1", int(port) if port.isdecimal() else 8000, timeout=5)
connection.request("GET", "/readyz")
sys.exit(connection.getresponse().status != 200)
