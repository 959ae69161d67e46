"""The routes, the request guards, and a server on the loopback interface."""

import json
import logging
import mimetypes
import re
import socket
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec
from flask import Flask, Response, render_template, request
from werkzeug import exceptions
from werkzeug.serving import BaseWSGIServer, make_server

from ..errors import InputError, PriorError
from ..formatting import to_json_value
from ..targets import TARGETS
from . import catalog, documents, elicitation, model, posterior, sheet
from .wording import serialize_error
from .workspace import JsonObject

HOST = "127.0.0.1"
#: Enough for a sheet of `MAX_SPECIFICATIONS` priors with five beliefs each.
MAX_REQUEST_BYTES = 8 * 2**20

#: Any other host name indicates DNS rebinding. Any port is accepted, so that a tunnel works.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost)(?::\d{1,5})?", re.IGNORECASE)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
#: The body of a request is validated against the annotation of its endpoint's parameter.
_ENDPOINTS: dict[str, Callable[[Any], JsonObject | str | bytes]] = {
    "prior": elicitation.get_prior,
    "candidates": elicitation.list_candidates,
    "pool": elicitation.get_pool,
    "posterior": posterior.get_posterior,
    "model": model.get_model,
    "code": documents.export_code,
    "summaries": documents.list_summaries,
    "sheet": sheet.export_sheet,
    "report": documents.export_report,
    "families": catalog.list_families,
    "member": catalog.get_member,
}
#: The media type and file name of each endpoint that returns a file.
_DOWNLOADS = {"sheet": ("text/csv", "priors.csv"), "report": ("text/html", "report.html")}


def create_app() -> Flask:
    """Return the workbench as a WSGI application."""
    # Windows may register scripts as plain text, which a browser will not run as modules.
    mimetypes.add_type("text/javascript", ".js")
    app = Flask(__package__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.before_request(_validate_request)
    app.after_request(_add_security_headers)
    app.add_url_rule("/", "page", lambda: render_template("index.html", targets=TARGETS))
    app.add_url_rule("/api/open", view_func=_import_sheet, methods=["POST"])
    app.add_url_rule("/api/<name>", view_func=_dispatch_request, methods=["POST"])
    app.register_error_handler(PriorError, _build_error_response)
    app.register_error_handler(exceptions.HTTPException, _handle_http_error)
    return app


def _validate_request() -> None:
    """Reject requests from other sites, and bodies that are too large or of unstated length."""
    host = request.headers.get("Host", "")
    if not _LOOPBACK.fullmatch(host):
        raise exceptions.Forbidden("the Host header must be 127.0.0.1 or localhost")
    if request.origin is not None and request.origin.lower() != f"http://{host.lower()}":
        raise exceptions.Forbidden("the Origin header must be the workbench's own")
    if "Transfer-Encoding" in request.headers:
        # Such a body would be truncated at the limit, and a sheet read in part.
        raise exceptions.LengthRequired("a request must have a Content-Length")
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        message = f"the workbench takes up to {MAX_REQUEST_BYTES >> 20} MiB at a time"
        raise exceptions.RequestEntityTooLarge(message)


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    return response


def _import_sheet() -> Response:
    return _build_response(sheet.import_sheet(request.get_data(), request.args.get("name", "the sheet")))


def _dispatch_request(name: str) -> Response:
    if name not in _ENDPOINTS:
        raise exceptions.NotFound
    if not request.is_json:
        raise exceptions.UnsupportedMediaType("the Content-Type must be application/json")
    try:
        body = msgspec.json.decode(request.get_data(), type=get_type_hints(_ENDPOINTS[name])["request"])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise exceptions.BadRequest(f"the request is invalid: {error}") from None
    if isinstance(content := _ENDPOINTS[name](body), dict):
        return _build_response(content)
    mimetype, filename = _DOWNLOADS[name]
    headers = {"Content-Disposition": f"attachment; filename={filename}"}
    return Response(content, mimetype=mimetype, headers=headers)


def _build_response(data: JsonObject, status: int = 200) -> Response:
    text = json.dumps(to_json_value(data), separators=(",", ":"))
    return Response(text, status, mimetype="application/json")


def _build_error_response(error: PriorError, status: int = 422) -> Response:
    return _build_response({"error": serialize_error(error)}, status)


def _handle_http_error(error: exceptions.HTTPException) -> Response:
    message = error.description or ""
    if isinstance(error, exceptions.InternalServerError):
        message = "this is a bug in priorsmith. The terminal in which it runs has the details for a report"
    return _build_error_response(InputError(message), error.code or 500)


def create_server(port: int) -> BaseWSGIServer:
    """Return a server bound to `port`, or to any free port for 0. Raise `OSError` if binding fails."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    # Werkzeug exits the process if it cannot bind, so it receives a bound socket.
    with socket.create_server((HOST, port)) as bound:
        return make_server(HOST, bound.getsockname()[1], create_app(), threaded=True, fd=bound.fileno())
