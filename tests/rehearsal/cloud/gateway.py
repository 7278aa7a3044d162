"""One address for all of AWS. Each request is checked, then answered by moto or a stand-in."""

import base64
import io
import json
import logging
import os
import re
import threading
import traceback
from datetime import UTC, datetime
from functools import cache, partial
from urllib.parse import parse_qsl

import boto3
from botocore import xform_name
from botocore.exceptions import ClientError
from werkzeug import Request, Response
from werkzeug.exceptions import ClientDisconnected
from werkzeug.serving import make_server

from logitgate.aws.instances import INSTANCE_TYPES
from tests.rehearsal.cloud import permissions
from tests.rehearsal.cloud.alarms import Alarms
from tests.rehearsal.cloud.calls import Caller, RefusalError
from tests.rehearsal.cloud.clock import Clock
from tests.rehearsal.cloud.cloudformation import CloudFormation
from tests.rehearsal.cloud.codebuild import CodeBuild
from tests.rehearsal.cloud.components import Components
from tests.rehearsal.cloud.ecr import Ecr
from tests.rehearsal.cloud.iam import Iam
from tests.rehearsal.cloud.models import Models
from tests.rehearsal.cloud.sagemaker import SageMaker
from tests.rehearsal.cloud.scaling import Scaling
from tests.rehearsal.cloud.scheduler import Scheduler
from tests.rehearsal.cloud.transform import Transform
from tests.support.aws_rules import check_request, enforce
from tests.support.aws_rules.shapes import service_model
from tests.support.aws_services import PriceList, ServiceQuotas
from tests.support.query_protocol import from_query, to_xml
from tests.support.strict_moto import StrictMoto

_SIGNATURE = re.compile(r"Credential=(\w+)/\d+/([\w-]+)/([\w-]+)/")
_QUERY = ("cloudformation", "sts")
_MOTO_STACK = "CDKToolkit"


class Cloud:
    def __init__(self, folder, engine, *, ecr=Ecr, builds=CodeBuild):
        self.folder, self.engine = folder, engine
        self.functions, self.crashes = {}, []
        self.clock = Clock(self.crashes)
        self.iam, self.ecr = Iam(), ecr(self)
        self.cloudformation, self.codebuild = CloudFormation(self), builds(self)
        self.models, self.sagemaker = Models(self), SageMaker(self)
        self.transform, self.scaling = Transform(self), Scaling(self)
        self.alarms, self.scheduler = Alarms(self), Scheduler(self)
        self.components = Components(self)
        self._services = {
            "cloudformation": [self.cloudformation],
            "codebuild": [self.codebuild],
            "ecr": [self.ecr],
            "sagemaker": [self.models, self.sagemaker, self.components, self.transform],
            "sts": [self.iam],
            "application-autoscaling": [self.scaling],
            "cloudcontrol": [self.cloudformation],
            "scheduler": [self.scheduler],
        }
        self._catalogues = {"servicequotas": ServiceQuotas(), "pricing": PriceList(INSTANCE_TYPES)}
        self.quotas = self._catalogues["servicequotas"].applied["sagemaker"]
        self.watchers = []
        """Each is called with the action and the resource of a request that has been answered."""
        self._clients = cache(self._make_client)
        self._session, self._mutex = boto3.Session(), threading.Lock()
        self._moto = StrictMoto()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", 0, self._application, threaded=True)
        self.url = f"http://localhost:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.clock.close()
        self.sagemaker.stop()
        self._server.shutdown()
        for catalogue in self._catalogues.values():
            catalogue.server_close()

    def now(self):
        """The time in events. The CDK's command line compares it with its own clock."""
        return datetime.now(UTC)

    def variables(self, place, role=None):
        """The environment of a process that acts in that role."""
        return os.environ | {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": self.iam.key(place.account, role),
            "AWS_SECRET_ACCESS_KEY": "mock",
            "AWS_REGION": place.region,
            "AWS_DEFAULT_REGION": place.region,
            "CDK_S3_FORCE_PATH_STYLE": "true",
            "CDK_HOME": str(self.folder / "cdk-home"),
        }

    def call(self, caller, service, operation, request):
        """Has a stand-in carry out a request, unless AWS's rules refuse it."""
        self._check(caller, service, operation, request)
        return self._method(service, operation)(caller, request)

    def enforce(self, place, subject, given):
        enforce(subject, given, partial(self.look, place))

    def client(self, service, place, role=None):
        return self._clients(service, place, role)

    def look(self, place, action, /, **request):
        """Describes the account to a rule."""
        service, operation = action.split(":")
        if service == "service-quotas":
            return {"Quotas": [{"QuotaName": key, "Value": it} for key, it in self.quotas.items()]}
        try:
            if service in self._services:
                return self._method(service, operation)(Caller(place), request)
            return getattr(self.client(service, place), xform_name(operation))(**request)
        except (RefusalError, ClientError):
            return None

    def _check(self, caller, service, operation, request):
        check_request(service, operation, request, partial(self.look, caller.place))

    def _method(self, service, operation):
        name = xform_name(operation)
        [method] = [getattr(it, name) for it in self._services[service] if hasattr(it, name)]
        return method

    def _make_client(self, service, place, role):
        keys = {
            "aws_access_key_id": self.iam.key(place.account, role),
            "aws_secret_access_key": "mock",
        }
        with self._mutex:
            return self._session.client(service, place.region, endpoint_url=self.url, **keys)

    def _application(self, environ, start_response):
        request, service = Request(environ), None
        try:
            if request.path == "/_docker":
                return Response(self.ecr.admit(**request.json))(environ, start_response)
            key, region, service = _SIGNATURE.search(request.headers["Authorization"]).groups()
            caller = self.iam.caller(key, region)
            environ["HTTP_X_MOTO_ACCOUNT_ID"] = caller.place.account
            answer = self._s3 if service == "s3" else self._call
            asked, response = answer(request, caller, service)
            for watcher in list(self.watchers):
                watcher(caller, *asked)
        except RefusalError as refusal:
            response = _refusal(service, *refusal.args)
        except ClientDisconnected as error:  # Tests kill their commands.
            response = error
        except Exception:
            self.crashes.append(traceback.format_exc())
            response = _refusal(service, "MockCrashed", self.crashes[-1])
        return response(environ, start_response)

    def _s3(self, request, caller, _):
        asked = permissions.of_s3(request)
        bucket = asked[0][1].partition("/")[0]
        if bucket in self.iam.owners or caller.role is None or "/" in asked[0][1]:
            for action, resource in asked:
                self.iam.require(caller, action, resource)
        response = Response.from_app(self._moto, request.environ, buffered=True)
        if response.status_code == 404 and bucket in self.iam.owners:
            self.iam.require(caller, "s3:ListBucket", bucket)  # Or S3 would say 403.
        return asked[0], response

    def _invoke(self, caller, endpoint, component, body):
        action, arn = "sagemaker:InvokeEndpoint", partial(caller.place.arn, "sagemaker")
        request = {"EndpointName": endpoint, "Body": body}
        self.iam.require(caller, action, arn(f"endpoint/{endpoint}"))
        if component:
            self.iam.require(caller, action, arn(f"inference-component/{component}"))
            request["InferenceComponentName"] = component
        try:
            self._check(caller, "sagemaker-runtime", "InvokeEndpoint", request)
        except RefusalError as refusal:
            if "has no capacity" in refusal.args[-1]:
                self.components.all[caller.place, component].metrics.count_call(0)
            raise
        if called := self.components.all.get((caller.place, component)):
            called.metrics.count_call(called.copies)
        reply = self.sagemaker.invoke(caller.place, endpoint, body)
        return (action, arn(f"endpoint/{endpoint}")), reply

    def _call(self, request, caller, service):
        body = request.get_data()
        request.environ["wsgi.input"] = io.BytesIO(body)
        if endpoint := re.fullmatch("/endpoints/(.+)/invocations", request.path):
            component = request.headers.get("X-Amzn-SageMaker-Inference-Component")
            return self._invoke(caller, endpoint[1], component, body)
        operation, parameters = _parse(request, service, body)
        asked = permissions.of_call(caller.place, service, operation, parameters)
        if operation != "GetCallerIdentity":
            self.iam.require(caller, *asked, self.models.tag_context(asked[1]))
        if operation == "DescribeStacks":
            self.cloudformation.hold(caller, parameters)
        elif operation == "SetAlarmState":
            self.alarms.force(caller.place, parameters)
        if service in self._catalogues:
            reply = self._catalogues[service].carry_out(operation, parameters)
        elif service in self._services and _MOTO_STACK not in parameters.get("StackName", ""):
            reply = self.call(caller, service, operation, parameters)
        elif service == "cloudtrail":  # The CDK looks there for the cause of a failure.
            raise RefusalError("AccessDenied", "there is no trail")
        else:
            return asked, Response.from_app(self._moto, request.environ, buffered=True)
        if service in _QUERY:
            xml = to_xml({f"{operation}Response": {f"{operation}Result": reply}})
            return asked, Response(xml, content_type="text/xml")
        return asked, Response(json.dumps(reply), content_type="application/x-amz-json-1.1")


def _parse(request, service, body):
    if service in _QUERY:
        form = dict(parse_qsl(body.decode(), keep_blank_values=True))
        shape = service_model(service).operation_model(form["Action"]).input_shape
        return form["Action"], from_query(form, shape)
    target = request.headers.get("X-Amz-Target", request.path)
    parameters = json.loads(body) if "json" in request.content_type else {}
    if "layerPartBlob" in parameters:
        parameters["layerPartBlob"] = base64.b64decode(parameters["layerPartBlob"])
    return re.split("[./]", target)[-1], parameters


def _refusal(service, code, message):
    status, error = 403 if code == "AccessDenied" else 400, {"Code": code, "Message": message}
    if service == "s3":
        return Response(to_xml({"Error": error}), status)
    if service in _QUERY:
        return Response(to_xml({"ErrorResponse": {"Error": error}}), status)
    return Response(json.dumps({"__type": code, "message": message}), status)
