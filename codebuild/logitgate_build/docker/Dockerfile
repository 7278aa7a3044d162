# The adapter on AWS's llama.cpp container, whose libraries it keeps.
# No "syntax" line: it would pull from Docker Hub, which throttles CodeBuild's shared addresses.
# Three optional secrets name mirrors: pip is a pip.conf, dnf is a .repo file, and headers is a
# .tar.gz of llama.cpp's include folders.
ARG BASE

FROM ${BASE} AS binding
COPY requirements-build.txt headers.py /build/
# The environment comes first, and from the real interpreter: dnf may point python3 elsewhere.
RUN --mount=type=secret,id=pip --mount=type=secret,id=headers \
    "$(readlink -f "$(command -v python3)")" -m venv /build/venv \
    && PIP_CONFIG_FILE=/run/secrets/pip /build/venv/bin/pip install --no-cache-dir \
        --require-hashes -r /build/requirements-build.txt \
    && /build/venv/bin/python /build/headers.py /build/include
# The base has security updates from the latest release, which the -devel packages must match.
# dnf needs the system's Python 3.9. An update of dnf undoes the base's edit that tells it so.
RUN --mount=type=secret,id=dnf,target=/run/mirror/mirror.repo \
    $(command -v python3.9) "$(command -v dnf)" install -y --releasever=latest --allowerasing \
    --setopt=install_weak_deps=False \
    $(test -s /run/mirror/mirror.repo && echo --setopt=reposdir=/run/mirror) gcc \
    "$(/build/venv/bin/python -c 'import sys; print("python%d.%d-devel" % sys.version_info[:2])')"
COPY logitgate_adapter /build/logitgate_adapter
RUN cd /build \
    && venv/bin/python -m logitgate_adapter.llama.binding \
        /build/include /opt/llama.cpp/bin /build/binding

FROM ${BASE}
COPY requirements.txt /opt/logitgate/
RUN --mount=type=secret,id=pip \
    python3 -m venv /opt/logitgate/venv \
    && PIP_CONFIG_FILE=/run/secrets/pip /opt/logitgate/venv/bin/pip install --no-cache-dir \
        --require-hashes --only-binary :all: -r /opt/logitgate/requirements.txt
COPY --from=binding /build/binding /opt/logitgate/binding
COPY logitgate_adapter /opt/logitgate/logitgate_adapter
# The adapter needs no BLAS, and numpy's idle threads would compete with llama.cpp's.
ENV PYTHONPATH=/opt/logitgate OPENBLAS_NUM_THREADS=1

ARG BASE
ARG TAG
ARG PACKAGES
LABEL org.opencontainers.image.base.name="${BASE}" org.opencontainers.image.version="${TAG}" \
    logitgate.packages="${PACKAGES}"
EXPOSE 8080
ENTRYPOINT ["/opt/logitgate/venv/bin/python", "-m", "logitgate_adapter"]
CMD ["serve"]
