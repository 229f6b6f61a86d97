#!/bin/sh
# dpkg says "remove" and rpm says 0. An upgrade keeps the service and its holds.
case $1 in
remove | 0)
	systemctl disable --now ipoib-agent.service 2>/dev/null
	ipoib-agent release
	;;
esac
exit 0
