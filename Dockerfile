# One image for every role. docs/deploy.md explains the arguments.

# Any Linux image whose python3 is 3.14 and can make a virtual environment.
ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}
USER 0

# A simulator that is installed in the base image stays importable.
RUN python3 -m venv --system-site-packages /opt/qflock
ENV PATH=/opt/qflock/bin:$PATH

# cpu or cuda. The CUDA wheels bring their own libraries, so both variants suit any base image.
ARG VARIANT=cpu
# pip's options for finding the torch wheel, if not in the variant's usual place.
ARG TORCH_SOURCE=
WORKDIR /opt/source
COPY constraints.txt ./
RUN case "$VARIANT" in \
      cpu) usual="--index-url https://download.pytorch.org/whl/cpu" ;; \
      cuda) usual="" ;; \
      *) echo "VARIANT must be cpu or cuda, not $VARIANT" >&2; exit 2 ;; \
    esac \
 && pip install --no-cache-dir --constraint constraints.txt --no-deps ${TORCH_SOURCE:-$usual} torch

# The libraries have a layer of their own, so that a change to the code does not fetch them again.
COPY pyproject.toml deploy/jobs/requirements.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
      > libraries.txt \
 && pip install --no-cache-dir --constraint constraints.txt --requirement libraries.txt --requirement requirements.txt

COPY README.md LICENSE ./
COPY services services
RUN pip install --no-cache-dir --no-deps . && install -d -o 1000 -g 1000 /runs
COPY --chown=1000:1000 deploy/jobs /jobs

# Caches follow HOME, and torch looks up USER, so the image works read-only and under any user id.
ENV HOME=/tmp USER=qflock PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /jobs

# The build fails unless torch is the variant's, and this user can train.
RUN python -c "import torch; assert bool(torch.version.cuda) == ('$VARIANT' == 'cuda'), torch.__version__" \
 && export HOME="$(mktemp -d)" \
 && qflock train CartPole-v1 --steps 2000 --actors 0 --out /runs/check \
 && rm -r /runs/check "$HOME"

ENTRYPOINT ["qflock"]
CMD ["--help"]
