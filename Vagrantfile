# `vagrant up debian` (or ubuntu, or fedora) runs scripts/test there as an ordinary user.
#
# HashiCorp announced that its registry of boxes, HCP Vagrant, would close on 2026-12-31. The bento
# boxes come from there, and Canonical makes none for Ubuntu 24.04. So any guest can take another:
#
#   NETJAIL_UBUNTU_BOX=my-ubuntu vagrant up ubuntu    # a name from `vagrant box list`
#   NETJAIL_UBUNTU_BOX=my-ubuntu NETJAIL_UBUNTU_BOX_URL=https://example.com/u.box vagrant up ubuntu

# Fedora hosts its own boxes. It moves a release to its archive some time after support ends.
FEDORA = "https://dl.fedoraproject.org/pub/fedora/linux/releases/44/Cloud/x86_64/images"

PLATFORMS = {
  "debian" => { box: "bento/debian-12" },
  "ubuntu" => {
    box: "bento/ubuntu-24.04",
    # The lab, unshare and bubblewrap make user namespaces too, so the AppArmor profile that
    # `netjail doctor` prints for netjail alone is not enough for the tests.
    prepare: "sysctl kernel.apparmor_restrict_unprivileged_userns=0",
  },
  "fedora" => {
    box: "fedora-cloud-44",
    urls: {
      "virtualbox" => "#{FEDORA}/Fedora-Cloud-Base-Vagrant-VirtualBox-44-1.7.x86_64.vagrant.virtualbox.box",
      "libvirt" => "#{FEDORA}/Fedora-Cloud-Base-Vagrant-libvirt-44-1.7.x86_64.vagrant.libvirt.box",
    },
    # scripts/setup installs system packages only with apt.
    prepare: "dnf install -y python3-nftables libseccomp iproute util-linux nginx nftables socat " \
             "netcat openssh-clients curl gh git git-lfs nodejs bubblewrap gcc glibc-devel strace tinyproxy",
  },
}.freeze

def choose_box(vm, name, platform)
  variable = "NETJAIL_#{name.upcase}_BOX"
  box, url = [variable, "#{variable}_URL"].map { |key| ENV[key] unless ENV[key].to_s.empty? }
  # Vagrant ignores the URL if it already has a box of that name, so the usual name will not do.
  abort "#{variable}_URL needs a name for its box; set #{variable} too" if url && !box

  vm.box = box || platform[:box]
  vm.box_url = url if url
  return if box

  platform.fetch(:urls, {}).each do |provider, own_url|
    vm.provider(provider) { |_, override| override.vm.box_url = own_url }
  end
end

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
      choose_box(guest.vm, name, platform)
      guest.vm.provision "prepare", type: "shell", inline: platform[:prepare] if platform[:prepare]
      guest.vm.provision "test", type: "shell", inline: "/vagrant/scripts/test", privileged: false
    end
  end
end
