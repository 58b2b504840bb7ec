# shellcheck shell=sh
# What both package formats do around an installation. Each hook is this text and one call.
set -e

under_systemd() {
    [ -d /run/systemd/system ]
}

# Never restarts keddah-containers, which would end every container.
after_install() {
    systemd-sysusers keddah.conf
    systemd-tmpfiles --create keddah.conf
    if under_systemd; then
        systemctl daemon-reload
        systemctl try-restart keddah-executor.service keddah-nodemanager.service keddah-resourcemanager.service ||
            echo "keddah: a service did not come back; see journalctl -u 'keddah-*'" >&2
    fi
}

before_removal() {
    if under_systemd; then
        systemctl stop keddah-nodemanager.service keddah-resourcemanager.service keddah-executor.service keddah-containers.service
    fi
    systemctl disable keddah-nodemanager.service keddah-resourcemanager.service || true
    rm -rf /run/keddah
}

after_removal() {
    if under_systemd; then
        systemctl daemon-reload
    fi
}

purge() {
    rm -rf --one-file-system /var/lib/keddah /var/log/keddah
}
