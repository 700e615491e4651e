#!/usr/bin/env bash
usage='usage: dist_test.sh CONFIG CHECKPOINT PROCESSES [FLAG...]'
exec bash "$(dirname "$0")/dist_run.sh" test "${3:?$usage}" "$1" "$2" "${@:4}"
