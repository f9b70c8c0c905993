"""A loopback mock of Kaggle's API. The real `kaggle` package reaches it as its HTTP proxy."""

import base64
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USERNAME = "someone"
POLL_INTERVAL_SECONDS = 0.01
HANG_SECONDS = 5
TRUNCATED_BYTE_COUNT = 100


def create_zip(contents_by_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in contents_by_name.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def create_table_archive(train, test, sample):
    tables = {"train.csv": train, "test.csv": test, "sample_submission.csv": sample}
    return create_zip({name: table.to_csv(index=False) for name, table in tables.items()})


def create_error_response(status_code, message):
    error = {"code": status_code, "message": message, "status": "FAILED_PRECONDITION"}
    return status_code, {"error": error}


class MockKaggleServer(ThreadingHTTPServer):
    """Serves one competition, and accepts `secret` as a token or as a key.

    Attributes:
        archive: The bytes of the competition's data archive.
        competition: The response to GetCompetition.
        scoring_result: The status and scores of submissions that have none of their own.
        faults: Maps a method's name to `(status_code, body)`, or to "lose response",
            "truncate once", "disconnect" or "hang".
        calls: The names of the requested methods, in order.
        requests: The last JSON request to each method.
        submissions: The created submissions, oldest first.
        uploaded_content: The bytes of the last uploaded file.
    """

    secret = "s3cret-0123456789abcdef"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.archive = b""
        self.competition = {"evaluationMetric": "Roc Auc Score"}
        self.scoring_result = {"status": "COMPLETE", "publicScore": "0.625"}
        self.faults = {}
        self.calls = []
        self.requests = {}
        self.submissions = []
        self.uploaded_content = None
        self.shutdown_event = threading.Event()

    def __enter__(self):
        thread = threading.Thread(target=self.serve_forever, args=[POLL_INTERVAL_SECONDS])
        thread.daemon = True
        thread.start()
        return self

    def __exit__(self, *_):
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()

    def is_authorized(self, authorization):
        key_pair = base64.b64encode(f"{USERNAME}:{self.secret}".encode()).decode()
        return authorization in (f"Basic {key_pair}", f"Bearer {self.secret}")

    def execute_method(self, name, body):
        if name == "data.zip":
            return self.archive
        if name == "blob":
            self.uploaded_content = body
            return b""
        request = self.requests[name] = json.loads(body)
        submissions = [self.scoring_result | submission for submission in self.submissions]
        match name:
            case "IntrospectToken":
                return {"active": request.get("token") == self.secret, "username": USERNAME}
            case "GenerateAccessToken":
                return {"token": self.secret, "expiresIn": 3600}
            case "GetCompetition":
                return self.competition
            case "CreateDataset" | "SaveKernel":
                return {}
            case "StartSubmissionUpload" | "StartBlobUpload":
                return {"token": "blob-token", "createUrl": "http://localhost/blob"}
            case "CreateSubmission":
                ref = len(self.submissions) + 1
                description = request["submissionDescription"]
                self.submissions.append({"ref": ref, "description": description})
                return {"message": "ok", "ref": ref}
            case "GetSubmission":
                return submissions[request["ref"] - 1]
            case "ListSubmissions":
                start_index = (request["page"] - 1) * request["pageSize"]
                return {"submissions": submissions[::-1][start_index:][: request["pageSize"]]}
        raise NotImplementedError(name)


class RequestHandler(BaseHTTPRequestHandler):
    def handle_method(self):
        server = self.server
        name = self.path.rpartition("/")[2]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.calls.append(name)
        fault = server.faults.get(name)
        requires_authorization = "CompetitionApiService" in self.path
        if requires_authorization and not server.is_authorized(self.headers["Authorization"]):
            self.write_response(401, {"code": 401, "message": "Unauthenticated"})
        elif isinstance(fault, tuple):
            self.write_response(*fault)
        elif fault == "lose response":
            server.execute_method(name, body)
        elif fault == "truncate once":
            del server.faults[name]
            self.write_response(200, server.execute_method(name, body), TRUNCATED_BYTE_COUNT)
        elif fault == "disconnect":
            self.close_connection = True
        elif fault == "hang":
            server.shutdown_event.wait(HANG_SECONDS)
        elif name == "DownloadDataFiles":
            self.write_response(302, b"", Location="http://localhost/data.zip")
        else:
            self.write_response(200, server.execute_method(name, body))

    do_GET = do_POST = do_PUT = handle_method

    def write_response(self, status_code, body, max_byte_count=None, **headers):
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            headers["Content-Type"] = "application/json"
        self.send_response(status_code)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:max_byte_count])

    def log_message(self, *_):
        pass
