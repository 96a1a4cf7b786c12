# Turns `readelf --debug-dump=info` into the layouts and values of librdmacm's public types.

/^ *<[0-9]+><[0-9a-f]+>: .*DW_TAG/ {
    split($1, position, /[<>]/)
    depth = position[2]; entry = position[4]
    tag[entry] = $NF; open_at[depth] = entry
    parent = open_at[depth - 1]
    child[parent, ++children[parent]] = entry
}
/DW_AT_name/ { name[entry] = $NF }
/DW_AT_byte_size/ { bytes[entry] = $NF }
/DW_AT_data_member_location/ { offset[entry] = $NF }
/DW_AT_const_value/ { value[entry] = $NF }
/DW_AT_upper_bound/ { elements[entry] = $NF + 1 }
/DW_AT_type/ { type[entry] = substr($NF, 4, length($NF) - 4) }

function size_of(kind) {
    if (tag[kind] ~ /array_type/) return elements[child[kind, 1]] * size_of(type[kind])
    return kind in bytes ? bytes[kind] : size_of(type[kind])
}

function print_members(kind, prefix, start,    nth, member, path) {
    for (nth = 1; nth <= children[kind]; nth++) {
        member = child[kind, nth]
        path = member in name ? prefix "." name[member] : prefix
        if (member in name) print "member", path, "at", start + offset[member], "size", size_of(type[member])
        if (tag[type[member]] ~ /union|structure/ && !(type[member] in name))
            print_members(type[member], path, start + offset[member])
    }
}

END {
    for (entry in tag) {
        if (!(entry in name) || name[entry] ~ /^RDMA_DRIVER_/) continue  # those are libibverbs'
        if (tag[entry] ~ /enumerator/ && name[entry] ~ /^(RDMA_|UCMA_|MACRO_)/) print "value", name[entry], value[entry]
        if (tag[entry] ~ /structure/ && name[entry] ~ /^(rdma_|ucma_|sockaddr_ib$|ib_addr$)/) {
            print "struct", name[entry], "size", bytes[entry]
            print_members(entry, name[entry], 0)
        }
    }
}
