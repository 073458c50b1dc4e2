# `vagrant up debian` (or ubuntu, or fedora) runs scripts/test there as an ordinary user.

PLATFORMS = {
  "debian" => { box: "bento/debian-12" },
  "ubuntu" => {
    box: "bento/ubuntu-24.04",
    # The lab, unshare and bubblewrap make user namespaces too, so the AppArmor profile that
    # `netjail doctor` prints for netjail alone is not enough for the tests.
    prepare: "sysctl kernel.apparmor_restrict_unprivileged_userns=0",
  },
  "fedora" => {
    box: "bento/fedora-latest",
    # scripts/setup installs system packages only with apt.
    prepare: "dnf install -y python3-nftables libseccomp iproute util-linux nginx nftables socat " \
             "netcat openssh-clients curl git nodejs bubblewrap gcc glibc-devel strace tinyproxy",
  },
}.freeze

Vagrant.configure("2") do |config|
  config.vm.box_check_update = false
  # A copy, so that each guest makes its own .venv.
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: [".venv/", ".*cache/"]

  %w[virtualbox libvirt].each do |provider|
    config.vm.provider provider do |machine|
      machine.cpus = 2
      machine.memory = 3072
    end
  end

  PLATFORMS.each do |name, platform|
    config.vm.define name do |guest|
      guest.vm.box = platform[:box]
      guest.vm.provision "prepare", type: "shell", inline: platform[:prepare] if platform[:prepare]
      guest.vm.provision "test", type: "shell", inline: "/vagrant/scripts/test", privileged: false
    end
  end
end
