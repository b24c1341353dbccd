defaults: [/schema/gp_mpc@_here_, _self_]
name: gp_mpc
