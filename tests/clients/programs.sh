# shellcheck shell=bash
# For preloaded-programs: try_NAME runs a program's server and client, and checks the data.
# shellcheck disable=SC2154  # preloaded.sh sets $host, $port, $blob and $here

# shellcheck disable=SC2034
programs=(iperf3 socat socat-fork netcat nginx redis http.server asyncio
  postgresql sshd rsync git memcached haproxy lighttpd apache node java)

arrived() { eventually 30 cmp -s received "$blob"; }
fetch() { client curl -q -sS --noproxy '*' "http://$host:$port/blob" | cmp - "$blob"; }
as_nobody=(setpriv --reuid nobody --regid nogroup --clear-groups)

try_iperf3() {
  server iperf3 -s -1 -B "$host" -p "$port"
  client iperf3 -c "$host" -p "$port" -t 3 >report.log
  grep -qE ' [1-9][0-9.]* [MG]Bytes .* receiver' report.log
}

try_socat() {
  server socat -u "TCP4-LISTEN:$port,bind=$host${1:-}" -
  client socat -u - "TCP4:$host:$port" <"$blob"
  arrived
}

try_socat-fork() { try_socat ,fork; }

try_netcat() {
  server nc.openbsd -n -d -l "$host" "$port"
  client nc.openbsd -n -N "$host" "$port" <"$blob"
  arrived
}

try_nginx() {
  start_nginx 1
  fetch
}

try_redis() {
  start_redis
  client redis-cli -h "$host" -p "$port" -x set key <"$blob"
  client redis-cli -h "$host" -p "$port" --raw get key | cmp - <(cat "$blob"; echo)
  client redis-cli -h "$host" -p "$port" -r 3000 incr count | cmp - <(seq 3000)
}

try_http.server() {
  # It looks up its own address.
  printf '127.0.0.1 localhost\n%s guest\n' "$host" >hosts
  mount --bind hosts /etc/hosts
  server /usr/bin/python3 -m http.server -b "$host" -d "${blob%/*}" "$port"
  fetch
}

# Each of these is a server that echoes, and a client that checks the echo of many messages.
echoes() {
  server "$@" server "$host" "$port"
  client "$@" client "$host" "$port"
}

try_asyncio() { echoes /usr/bin/python3 "$here/echo/echo.py"; }

try_node() {
  needs node nodejs
  echoes node "$here/echo/echo.js"
}

try_java() {
  needs javac default-jdk-headless
  [ -e "$SCRATCH/Echo.class" ] || javac -J-Xint -d "$SCRATCH" "$here/echo/Echo.java"
  echoes java -XX:TieredStopAtLevel=1 -cp "$SCRATCH" Echo
}

try_postgresql() {
  local bin data=$SCRATCH/postgresql
  bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1)
  needs "$bin/postgres" postgresql
  if [ ! -e "$data" ]; then
    install -d -o nobody "$data"
    timeout 300 "${as_nobody[@]}" "$bin/initdb" --no-sync --no-locale -A trust -U tester "$data" >initdb.log
    echo "host all all $host/32 trust" >>"$data/pg_hba.conf"
  fi
  server "${as_nobody[@]}" "$bin/postgres" -D "$data" -h "$host" -p "$port" -k '' -F
  eventually 60 logged 1 'ready to accept connections'
  seq -f 'select 2 * %.0f;' 3000 >session.sql
  client "$bin/psql" -XAt -h "$host" -p "$port" -U tester -f session.sql postgres | cmp - <(seq 2 2 6000)
}

try_sshd() {
  needs sshd openssh-server
  { grep -v ^tester: /etc/passwd; echo "tester:*:4242:65534::$PWD:/bin/sh"; } >passwd
  mount --bind passwd /etc/passwd
  mkdir -p /run/sshd
  ssh-keygen -q -t ed25519 -N '' -f key
  echo "[$host]:$port $(<key.pub)" >known
  server "$(command -v sshd)" -De -f /dev/null -h "$PWD/key" -o "ListenAddress=$host:$port" -o PidFile=none \
    -o "AuthorizedKeysFile=$PWD/key.pub" -o StrictModes=no -o Subsystem='sftp internal-sftp'
  local options=(-F none -i key -o "Port=$port" -o UserKnownHostsFile=known -o BatchMode=yes)
  seq 1000 | client ssh "${options[@]}" "tester@$host" cat | cmp - <(seq 1000)
  client scp "${options[@]}" "tester@$host:$blob" copy
  cmp copy "$blob"
}

try_rsync() {
  needs rsync rsync
  install -d -o nobody module
  printf '%s\n' 'reverse lookup = no' "log file = $PWD/daemon.log" '[module]' "path = $PWD/module" \
    'read only = no' 'use chroot = no' >rsyncd.conf
  server rsync --daemon --no-detach --config rsyncd.conf --address "$host" --port "$port"
  client rsync "$blob" "rsync://$host:$port/module/"
  client rsync "rsync://$host:$port/module/blob" copy
  cmp copy "$blob"
}

try_git() {
  needs git git
  git init -q origin
  cp "$blob" origin
  git -C origin config core.compression 0
  git -C origin add blob
  git -C origin -c user.name=tester -c user.email=tester@example.org commit -qm blob
  server git daemon --export-all "--base-path=$PWD" "--listen=$host" "--port=$port"
  client git clone -q "git://$host:$port/origin" copy
  cmp copy/blob "$blob"
}

try_memcached() {
  needs memcached memcached
  server memcached -u nobody -l "$host" -p "$port" -t 4
  # shellcheck disable=SC2016  # it is Perl
  client perl -MIO::Socket::INET -e '
    my $s = IO::Socket::INET->new($ARGV[0]) or die "connect: $!";
    for (1000 .. 3999) {
      print $s "set key 0 0 4\r\n$_\r\nget key\r\n";
      join("", map { scalar <$s> } 1 .. 4) eq "STORED\r\nVALUE key 0 4\r\n$_\r\nEND\r\n" or die "answer $_";
    }' "$host:$port"
}

# The server behind it is a plain one.
try_haproxy() {
  needs haproxy haproxy
  timeout 150 socat -U "UNIX-LISTEN:$PWD/behind" "OPEN:$blob" &
  eventually 20 test -S behind
  printf '%s\n' global 'maxconn 100' 'nbthread 2' defaults 'timeout connect 60s' 'timeout client 60s' \
    'timeout server 60s' 'listen relay' "bind $host:$port" "server behind $PWD/behind" >haproxy.cfg
  server haproxy -db -f haproxy.cfg
  client socat -u "TCP4:$host:$port" - | cmp - "$blob"
}

try_lighttpd() {
  needs lighttpd lighttpd
  needs wget wget
  printf 'server.%s\n' "bind = \"$host\"" "port = $port" "document-root = \"${blob%/*}\"" >lighttpd.conf
  server lighttpd -D -f lighttpd.conf
  client wget --no-config --no-proxy -nv --tries 1 -O - "http://$host:$port/blob" | cmp - "$blob"
}

try_apache() {
  needs apache2 apache2-bin
  cat >apache.conf <<CONF
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
ServerName $host
Listen $host:$port
User nobody
Group nogroup
StartServers 1
PidFile apache.pid
ErrorLog server.log
DocumentRoot ${blob%/*}
CONF
  server apache2 -d "$PWD" -f apache.conf -DFOREGROUND
  fetch
}
