#!/usr/bin/env bash
usage='usage: dist_train.sh CONFIG PROCESSES [FLAG...]'
exec bash "$(dirname "$0")/dist_run.sh" train "${2:?$usage}" "$1" "${@:3}"
